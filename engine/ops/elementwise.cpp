// Element-wise operations: each formula beside its partial derivatives, and what those need saved.
#include <cmath>
#include <numbers>

#include "tally/engine/ops/map.h"
#include "tally/engine/ops/ops.h"

namespace tally {
namespace detail::rules {
namespace {

constexpr int none = Partial::nothing, A = Partial::a, B = Partial::b, Y = Partial::y;

// Each take_ moves its term out, so that the buffer can hold the result. The term cannot be read afterwards.
Tensor take_g(Terms& t) { return std::move(t.g); }
Tensor take_minus_g(Terms& t) { return -take_g(t); }
Tensor take_y(Terms& t) { return std::move(t.y); }  // only where no other partial reads it

// The gradient without the repeats that a sum's derivative gives it, for a formula that broadcasts it again.
Tensor take_unexpanded_g(Terms& t) {
  Layout layout = impl(t.g).layout;
  if (t.g.requires_grad() || !layout.repeats_elements()) return take_g(t);
  for (int d = 0; d < layout.sizes.size(); ++d) {
    if (layout.strides[d] == 0) layout.sizes[d] = std::min<Index>(layout.sizes[d], 1);
  }
  return alias(t.g, layout);
}

// A number as a scalar like the gradient, where a formula needs a tensor.
Tensor tensor_of(const Operand& operand, const Terms& t) {
  return is_number(operand) ? full({}, operand, t.g.options()) : Access::tensor(operand);
}

// Ties share the gradient.
Tensor unless_beaten(const Tensor& beaten, Terms& t) { return where(t.a == t.b, t.g / 2, where(beaten, 0, t.g)); }

// The derivatives of activations are single kernels, and so are rules themselves: a is the gradient, b the output.
Tensor relu_grad(Operand gradient, Operand y);
Tensor leaky_relu_grad(Operand gradient, Operand y, double slope);
Tensor tanh_grad(Operand gradient, Operand y);
Tensor sigmoid_grad(Operand gradient, Operand y);

// clang-format off
constexpr Rule add = {"add", Formula::add, {none, take_g}, {none, take_g}};
constexpr Rule sub = {"sub", Formula::sub, {none, take_g}, {none, take_minus_g}};
constexpr Rule mul = {"mul", Formula::mul,
    {B, [](Terms& t) { return take_g(t) * std::move(t.b); }},
    {A, [](Terms& t) { return take_g(t) * std::move(t.a); }}};
constexpr Rule div = {"div", Formula::div,
    {B, [](Terms& t) { return take_g(t) / t.b; }},
    {A | B, [](Terms& t) { return take_minus_g(t) * (t.a / t.b / t.b); }}};
constexpr Rule power = {"pow", Formula::pow,
    {A | B, [](Terms& t) {
      const Tensor b = tensor_of(t.b, t);
      const Tensor exponent = where(is_number(t.b) ? b == 0 : (b == 0) & (t.a == 0), 0, b - 1);
      return take_g(t) * b * pow(t.a, exponent);  // x^0 is flat, even at 0
    }},
    {A | Y, [](Terms& t) {
      const Tensor a = tensor_of(t.a, t);
      return take_g(t) * t.y * where((a == 0) & (t.y <= 1), 1, a).log();  // 0^b is flat where it is finite
    }}};
constexpr Rule maximum = {"maximum", Formula::maximum,
    {A | B, [](Terms& t) { return unless_beaten(t.a < t.b, t); }},
    {A | B, [](Terms& t) { return unless_beaten(t.b < t.a, t); }}};
constexpr Rule minimum = {"minimum", Formula::minimum,
    {A | B, [](Terms& t) { return unless_beaten(t.a > t.b, t); }},
    {A | B, [](Terms& t) { return unless_beaten(t.b > t.a, t); }}};
constexpr Rule clamp_min = {"clamp", Formula::maximum, {A, [](Terms& t) { return where(t.a > t.b, t.g, 0); }}};
constexpr Rule clamp_max = {"clamp", Formula::minimum, {A, [](Terms& t) { return where(t.a < t.b, t.g, 0); }}};

constexpr Rule neg = {"neg", Formula::neg, {none, take_minus_g}};
constexpr Rule abs = {"abs", Formula::abs, {A, [](Terms& t) { return take_g(t) * t.x().sign(); }}};
constexpr Rule sign = {"sign", Formula::sign};
constexpr Rule exp = {"exp", Formula::exp, {Y, [](Terms& t) { return take_g(t) * take_y(t); }}};
constexpr Rule log = {"log", Formula::log, {A, [](Terms& t) { return take_g(t) / t.a; }}};
constexpr Rule sqrt = {"sqrt", Formula::sqrt, {Y, [](Terms& t) { return take_g(t) / t.y * 0.5; }}};
constexpr Rule rsqrt = {"rsqrt", Formula::rsqrt, {Y, [](Terms& t) { return take_g(t) * t.y * t.y * t.y * -0.5; }}};
constexpr Rule log1p = {"log1p", Formula::log1p, {A, [](Terms& t) { return take_g(t) / (t.a + 1); }}};
constexpr Rule erf = {"erf", Formula::erf,
    {A, [](Terms& t) { return take_g(t) * (-t.x().square()).exp() * (2 * std::numbers::inv_sqrtpi); }}};
constexpr Rule square = {"square", Formula::mul,
    {A, [](Terms& t) { return std::move(t.a) * (take_unexpanded_g(t) * 2); }}};
constexpr Rule sin = {"sin", Formula::sin, {A, [](Terms& t) { return take_g(t) * t.x().cos(); }}};
constexpr Rule cos = {"cos", Formula::cos, {A, [](Terms& t) { return take_minus_g(t) * t.x().sin(); }}};
constexpr Rule tanh = {"tanh", Formula::tanh, {Y, [](Terms& t) { return tanh_grad(take_g(t), take_y(t)); }}};
constexpr Rule sigmoid = {"sigmoid", Formula::sigmoid,
    {Y, [](Terms& t) { return sigmoid_grad(take_g(t), take_y(t)); }}};
constexpr Rule relu = {"relu", Formula::relu, {Y, [](Terms& t) { return relu_grad(take_g(t), take_y(t)); }}};
// The output has the input's sign unless the slope is negative.
constexpr Rule leaky = {"leaky_relu", Formula::leaky_relu,
    {Y, [](Terms& t) { return leaky_relu_grad(take_g(t), take_y(t), Access::number(t.b).real); }}};
constexpr Rule leaky_negative = {"leaky_relu", Formula::leaky_relu,
    {A, [](Terms& t) { return leaky_relu_grad(take_g(t), t.a, Access::number(t.b).real); }}};

constexpr Rule relu_backward = {"relu_backward", Formula::relu_grad,
    {B, [](Terms& t) { return relu_grad(take_g(t), t.b); }}};
constexpr Rule leaky_backward = {"leaky_relu_backward", Formula::leaky_relu_grad,
    {B, [](Terms& t) { return leaky_relu_grad(take_g(t), t.b, t.c); }}};
constexpr Rule tanh_backward = {"tanh_backward", Formula::tanh_grad,
    {B, [](Terms& t) { return tanh_grad(take_g(t), t.b); }},
    {A | B, [](Terms& t) { return take_g(t) * t.a * t.b * -2; }}};
constexpr Rule sigmoid_backward = {"sigmoid_backward", Formula::sigmoid_grad,
    {B, [](Terms& t) { return sigmoid_grad(take_g(t), t.b); }},
    {A | B, [](Terms& t) { return take_g(t) * t.a * (1 - 2 * t.b); }}};
// clang-format on

Tensor relu_grad(Operand gradient, Operand y) { return map(relu_backward, std::move(gradient), std::move(y)); }
Tensor tanh_grad(Operand gradient, Operand y) { return map(tanh_backward, std::move(gradient), std::move(y)); }
Tensor sigmoid_grad(Operand gradient, Operand y) { return map(sigmoid_backward, std::move(gradient), std::move(y)); }
Tensor leaky_relu_grad(Operand gradient, Operand y, double slope) {
  return map(leaky_backward, std::move(gradient), std::move(y), slope);
}

// A whole bound leaves an integer tensor integer. INT64_MAX arrives as 2^63.
Operand bound(double value) {
  if (!(std::abs(value) <= 0x1p63 && value == std::floor(value))) return value;
  return value == 0x1p63 ? INT64_MAX : static_cast<Index>(value);
}

void check_exponent(const Operand& base, const Operand& exponent) {
  const Index whole = Access::number(exponent).integer;
  if (promoted_type("pow", base, exponent) == DType::i64 && whole < 0) {
    fail("pow", "expected an exponent of 0 or more for an i64 base, got {}", whole);
  }
}

void check_bounds(std::optional<double> min, std::optional<double> max) {
  if (!min && !max) fail("clamp", "expected a min or a max, got neither");
}

}  // namespace
}  // namespace detail::rules

namespace rules = detail::rules;
using detail::map;
using detail::map_in_place;

#define TALLY_UNARY(name)                                                \
  Tensor Tensor::name() const& { return map(rules::name, *this); }       \
  Tensor Tensor::name()&& { return map(rules::name, std::move(*this)); } \
  Tensor Tensor::name##_() const { return map_in_place(rules::name, *this); }
TALLY_UNARY(neg)
TALLY_UNARY(abs)
TALLY_UNARY(sign)
TALLY_UNARY(exp)
TALLY_UNARY(log)
TALLY_UNARY(sqrt)
TALLY_UNARY(square)
TALLY_UNARY(sin)
TALLY_UNARY(cos)
TALLY_UNARY(tanh)
TALLY_UNARY(sigmoid)
TALLY_UNARY(relu)
TALLY_UNARY(erf)
TALLY_UNARY(log1p)
TALLY_UNARY(rsqrt)
#undef TALLY_UNARY

Tensor operator+(Operand a, Operand b) { return map(rules::add, std::move(a), std::move(b)); }
Tensor operator-(Operand a, Operand b) { return map(rules::sub, std::move(a), std::move(b)); }
Tensor operator*(Operand a, Operand b) { return map(rules::mul, std::move(a), std::move(b)); }
Tensor operator/(Operand a, Operand b) { return map(rules::div, std::move(a), std::move(b)); }
Tensor operator-(Tensor x) { return std::move(x).neg(); }
Tensor maximum(Operand a, Operand b) { return map(rules::maximum, std::move(a), std::move(b)); }
Tensor minimum(Operand a, Operand b) { return map(rules::minimum, std::move(a), std::move(b)); }

Tensor Tensor::add_(Operand other) const { return map_in_place(rules::add, *this, std::move(other)); }
Tensor Tensor::sub_(Operand other) const { return map_in_place(rules::sub, *this, std::move(other)); }
Tensor Tensor::mul_(Operand other) const { return map_in_place(rules::mul, *this, std::move(other)); }
Tensor Tensor::div_(Operand other) const { return map_in_place(rules::div, *this, std::move(other)); }

Tensor pow(Operand base, Operand exponent) {
  rules::check_exponent(base, exponent);
  const bool squaring = detail::is_number(exponent) && detail::Access::number(exponent).real == 2;
  if (squaring && is_floating_point(detail::Access::tensor(base).dtype())) return map(rules::square, std::move(base));
  return map(rules::power, std::move(base), std::move(exponent));
}

Tensor Tensor::pow(Operand exponent) const { return tally::pow(*this, std::move(exponent)); }
Tensor Tensor::pow_(Operand exponent) const {
  rules::check_exponent(*this, exponent);
  return map_in_place(rules::power, *this, std::move(exponent));
}

Tensor leaky_relu(Tensor x, double negative_slope) {
  return map(negative_slope < 0 ? rules::leaky_negative : rules::leaky, std::move(x), negative_slope);
}

Tensor Tensor::leaky_relu_(double negative_slope) const {
  return map_in_place(negative_slope < 0 ? rules::leaky_negative : rules::leaky, *this, negative_slope);
}

Tensor Tensor::clamp(std::optional<double> min, std::optional<double> max) const {
  rules::check_bounds(min, max);
  Tensor raised = min ? map(rules::clamp_min, *this, rules::bound(*min)) : *this;
  return max ? map(rules::clamp_max, std::move(raised), rules::bound(*max)) : raised;
}

Tensor Tensor::clamp_(std::optional<double> min, std::optional<double> max) const {
  rules::check_bounds(min, max);
  if (min) map_in_place(rules::clamp_min, *this, rules::bound(*min));
  return max ? map_in_place(rules::clamp_max, *this, rules::bound(*max)) : *this;
}

}  // namespace tally
