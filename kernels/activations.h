// The pieces from which formula_table.h builds its activations and losses. Those that need only arithmetic take an X,
// which may be a T, a SIMD vector of them, or a Tensor.
#pragma once

#include <cmath>

#include "tally/kernels/scalar.h"

namespace tally::kernels {

inline constexpr double root_half = 0.70710678118654752;
inline constexpr double normal_peak = 0.39894228040143268;  // 1 / sqrt(2 pi)

template <class T>
TALLY_HOST_DEVICE T logistic(T x) {
  return 1 / (1 + std::exp(-x));
}

template <class T>
TALLY_HOST_DEVICE T normal_cdf(T x) {
  return std::erfc(x * T(-root_half)) / 2;
}

// log(1 + exp(x)) - max(x, 0), in which exp cannot overflow. The next two take it ready made, so that SIMD can make it.
template <class T>
TALLY_HOST_DEVICE T softplus_tail(T x) {
  return std::log1p(std::exp(-std::abs(x)));
}

template <class T>
TALLY_HOST_DEVICE T softplus_from(T x, T beta, T threshold, T tail) {
  return x * beta > threshold ? x : ((x * beta > 0 ? x * beta : T(0)) + tail) / beta;
}

template <class T>
TALLY_HOST_DEVICE T logit_loss_from(T logit, T target, T tail) {
  // Neither term cancels the other. As in PyTorch, a logit of minus infinity gives NaN.
  return (logit > 0 ? (1 - target) * logit : (logit - logit) - target * logit) + tail;
}

// As in PyTorch, a prediction that is certain and wrong costs 100, and not infinity. The fma is written out because
// compilers differ in which of the two products they would fuse.
template <class T>
TALLY_HOST_DEVICE T cross_entropy_of(T probability, T target) {
  const T log_yes = std::log(probability), log_no = std::log1p(-probability);
  return std::fma(target - 1, log_no < -100 ? T(-100) : log_no, -target * (log_yes < -100 ? T(-100) : log_yes));
}

// SiLU and GELU's tanh form are both x * logistic(v): for SiLU, v is x; for GELU, it is this cubic.
inline constexpr double gelu_linear = 4 * normal_peak, gelu_cubic = 0.044715 * gelu_linear;

template <class T, class X>
TALLY_HOST_DEVICE X gelu_logit(const X& x) {
  return x * (x * x * T(gelu_cubic) + T(gelu_linear));
}

template <class T, class X>
TALLY_HOST_DEVICE X gelu_logit_slope(const X& x) {
  return x * x * T(3 * gelu_cubic) + T(gelu_linear);
}

// The derivative of x * logistic(v), from gate = logistic(v) and x times the derivative of v.
template <class X>
TALLY_HOST_DEVICE X gated_slope(const X& gate, const X& x_dv) {
  return gate * (1 + (1 - gate) * x_dv);
}

}  // namespace tally::kernels
