// The rows of formula_table.h as functions, and type conversions, for host and device.
#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "tally/kernels/activations.h"
#include "tally/kernels/scalar.h"

namespace tally::kernels {

// Signed overflow is undefined, so integers add and multiply in the unsigned type, which wraps.
template <class T>
TALLY_HOST_DEVICE std::conditional_t<std::is_integral_v<T>, std::uint64_t, T> wrapping(T value) {
  return value;
}

// A power of integers is exact until it wraps. With a negative exponent it is truncated, as in PyTorch.
template <class T>
TALLY_HOST_DEVICE T power(T base, T exponent) {
  if constexpr (std::is_integral_v<T>) {
    if (exponent < 0 && base != 1 && base != -1) return 0;
    std::uint64_t result = 1, factor = base;
    for (std::uint64_t bits = exponent; bits != 0; bits /= 2, factor *= factor) result *= bits % 2 ? factor : 1;
    return T(result);
  } else {
    return std::pow(base, exponent);
  }
}

// Each expression is given only as many operands as its row declares, so too low an arity does not compile.
template <Formula F, class T>
struct Expression;
#define TALLY_OPERANDS_1 T a
#define TALLY_OPERANDS_2 T a, T b
#define TALLY_OPERANDS_3 T a, T b, T c
#define TALLY_ROW(name, arity, types, kind, ...)                                  \
  template <class T>                                                              \
  struct Expression<Formula::name, T> {                                           \
    static TALLY_HOST_DEVICE T of(TALLY_OPERANDS_##arity) { return __VA_ARGS__; } \
  };
TALLY_FORMULAS(TALLY_ROW)
#undef TALLY_ROW

// Operands beyond the formula's arity are ignored.
template <Formula F, class T, class... Rest>
TALLY_HOST_DEVICE T evaluate(T a, Rest... rest) {
  static_assert(1 + sizeof...(Rest) >= arity(F), "too few operands");
  [[maybe_unused]] const T x[] = {a, T(rest)...};
  if constexpr (arity(F) == 1) return Expression<F, T>::of(a);
  if constexpr (arity(F) == 2) return Expression<F, T>::of(a, x[1]);
  if constexpr (arity(F) == 3) return Expression<F, T>::of(a, x[1], x[2]);
}

template <Formula F, class T>
inline constexpr bool takes_type = takes(F, detail::dtype_of<T>);

// The same for a formula that is chosen at run time, and that takes T.
template <class T>
TALLY_HOST_DEVICE T evaluate_any(Formula formula, T a, T b, T c) {
#define TALLY_ROW(name, ...)                                                  \
  if constexpr (takes_type<Formula::name, T>) {                               \
    if (formula == Formula::name) return evaluate<Formula::name, T>(a, b, c); \
  }
  TALLY_FORMULAS(TALLY_ROW)
#undef TALLY_ROW
  return a;
}

// Calls `body.template operator()<F>()` with the formula as a constant. Only those that take T are instantiated.
template <class T, class Body>
void dispatch_formula(Formula formula, Body&& body) {
#define TALLY_ROW(name, ...)                                                        \
  if constexpr (takes_type<Formula::name, T>) {                                     \
    if (formula == Formula::name) return body.template operator()<Formula::name>(); \
  }
  TALLY_FORMULAS(TALLY_ROW)
#undef TALLY_ROW
  throw Failure(std::string("expected a type that the formula takes, got ") + to_string(detail::dtype_of<T>));
}

template <class To, class From>
TALLY_HOST_DEVICE To convert_value(From value) {
  if constexpr (std::is_same_v<To, Index> && std::is_floating_point_v<From>) {
    if (!(value >= From(-0x1p63) && value < From(0x1p63))) return INT64_MIN;
  }
  return static_cast<To>(value);
}

// The number of a Source that has no data.
template <class T>
T number_of(const Source& source) {
  return std::is_integral_v<T> ? static_cast<T>(source.integer) : static_cast<T>(source.real);
}

}  // namespace tally::kernels
