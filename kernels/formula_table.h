// The element-wise formulas. Their enum, their traits and every back end's kernels are generated from this one table,
// whose rows may come in any order.
#pragma once

#include <cstdint>

#include "tally/kernels/dtype.h"

// name        of the Formula
// arity       1, 2 or 3: the expression sees a, or a and b, or a, b and c, all of type T
// types       `any`; `number`, which is all but bool; `whole`, which is i64 and bool; or `real`, for which the engine
//             converts i64 and bool to f32
// kind        `algebraic`; `transcendental`, which costs more and so is shared between threads sooner; or `slope`,
//             which is a times a transcendental function of b
// expression  wrapping(x) makes i64 arithmetic wrap on overflow. NaN wins in maximum, minimum and relu.
// clang-format off
#define TALLY_FORMULAS(ROW) \
  ROW(identity,        1, any,    algebraic,      a) \
  ROW(neg,             1, number, algebraic,      T(-wrapping(a))) \
  ROW(abs,             1, number, algebraic,      a <= 0 ? T(0 - wrapping(a)) : a /* 0 - a also clears -0 */) \
  ROW(sign,            1, number, algebraic,      a > 0 ? T(1) : a < 0 ? T(-1) : T(0)) \
  ROW(relu,            1, number, algebraic,      a < 0 ? T(0) : a) \
  ROW(add,             2, any,    algebraic,      T(wrapping(a) + wrapping(b))) \
  ROW(sub,             2, number, algebraic,      T(wrapping(a) - wrapping(b))) \
  ROW(mul,             2, any,    algebraic,      T(wrapping(a) * wrapping(b))) \
  ROW(maximum,         2, any,    algebraic,      ((a > b) | (a != a)) ? a : b) \
  ROW(minimum,         2, any,    algebraic,      ((a < b) | (a != a)) ? a : b) \
  ROW(equal,           2, any,    algebraic,      a == b ? T(1) : T(0)) \
  ROW(not_equal,       2, any,    algebraic,      a != b ? T(1) : T(0)) \
  ROW(less,            2, any,    algebraic,      a < b ? T(1) : T(0)) \
  ROW(less_equal,      2, any,    algebraic,      a <= b ? T(1) : T(0)) \
  ROW(where,           3, any,    algebraic,      a != 0 ? b : c) \
  ROW(bitwise_and,     2, whole,  algebraic,      T(a & b)) \
  ROW(bitwise_or,      2, whole,  algebraic,      T(a | b)) \
  ROW(bitwise_xor,     2, whole,  algebraic,      T(a ^ b)) \
  ROW(bitwise_not,     1, whole,  algebraic,      T(a ^ T(-1)) /* ~ would leave true true */) \
  ROW(exp,             1, real,   transcendental, std::exp(a)) \
  ROW(log,             1, real,   transcendental, std::log(a)) \
  ROW(sqrt,            1, real,   algebraic,      std::sqrt(a)) \
  ROW(sin,             1, real,   transcendental, std::sin(a)) \
  ROW(cos,             1, real,   transcendental, std::cos(a)) \
  ROW(tanh,            1, real,   transcendental, std::tanh(a)) \
  ROW(sigmoid,         1, real,   transcendental, logistic(a)) \
  ROW(div,             2, real,   algebraic,      a / b) \
  ROW(pow,             2, number, transcendental, power(a, b)) \
  ROW(leaky_relu,      2, real,   algebraic,      a > 0 ? a : a * b) \
  ROW(relu_grad,       2, real,   algebraic,      b <= 0 ? T(0) : a) \
  ROW(leaky_relu_grad, 3, real,   algebraic,      b > 0 ? a : a * c) \
  ROW(tanh_grad,       2, real,   algebraic,      a * (1 - b * b)) \
  ROW(sigmoid_grad,    2, real,   algebraic,      a * b * (1 - b)) \
  ROW(erf,             1, real,   transcendental, std::erf(a)) \
  ROW(log1p,           1, real,   transcendental, std::log1p(a)) \
  ROW(rsqrt,           1, real,   algebraic,      1 / std::sqrt(a)) \
  ROW(silu,            1, real,   transcendental, a * logistic(a)) \
  ROW(silu_grad,       2, real,   slope,          a * gated_slope(logistic(b), b)) \
  ROW(gelu,            1, real,   transcendental, a * normal_cdf(a)) \
  ROW(gelu_grad,       2, real,   slope,          a * (normal_cdf(b) + b * T(normal_peak) * std::exp(b * b / -2))) \
  ROW(gelu_tanh,       1, real,   transcendental, a * logistic(gelu_logit<T>(a))) \
  ROW(gelu_tanh_grad,  2, real,   slope,          a * gated_slope(logistic(gelu_logit<T>(b)), b * gelu_logit_slope<T>(b))) \
  ROW(softplus_tail,   1, real,   transcendental, softplus_tail(a)) \
  ROW(softplus,        3, real,   transcendental, softplus_from(a, b, c, softplus_tail(a * b))) \
  ROW(bce,             2, real,   transcendental, cross_entropy_of(a, b)) \
  ROW(bce_with_logits, 2, real,   transcendental, logit_loss_from(a, b, softplus_tail(a))) \
  ROW(smooth_l1,       2, real,   algebraic,      std::abs(a) < b ? a * a / (2 * b) : std::abs(a) - b / 2) \
  ROW(dropout_mask,    2, real,   algebraic,      a < b ? T(0) : 1 / (1 - b))
// clang-format on

namespace tally::kernels {

#define TALLY_ROW(name, ...) name,
enum class Formula : std::uint8_t { TALLY_FORMULAS(TALLY_ROW) };
#undef TALLY_ROW

struct FormulaTraits {
  int arity;
  enum Types : std::uint8_t { any, number, whole, real } types;
  enum Kind : std::uint8_t { algebraic, transcendental, slope } kind;
};

// Device code cannot index a host array, so there it may be read only in a constant expression.
#define TALLY_ROW(name, arity, types, kind, ...) {arity, FormulaTraits::types, FormulaTraits::kind},
inline constexpr FormulaTraits formula_traits[] = {TALLY_FORMULAS(TALLY_ROW)};
#undef TALLY_ROW

constexpr FormulaTraits traits_of(Formula f) { return formula_traits[static_cast<std::uint8_t>(f)]; }
constexpr int arity(Formula f) { return traits_of(f).arity; }
constexpr bool takes(Formula f, DType dtype) {
  const FormulaTraits::Types types = traits_of(f).types;
  if (is_floating_point(dtype)) return types != FormulaTraits::whole;
  return types != FormulaTraits::real && (dtype != DType::boolean || types != FormulaTraits::number);
}
constexpr bool is_transcendental(Formula f) { return traits_of(f).kind != FormulaTraits::algebraic; }
constexpr bool is_slope(Formula f) { return traits_of(f).kind == FormulaTraits::slope; }

}  // namespace tally::kernels
