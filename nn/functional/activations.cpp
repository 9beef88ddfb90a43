// Smooth activations, and dropout. GELU, SiLU and their first derivatives are one pass each; the second are composed.
#include "tally/kernels/activations.h"

#include "tally/engine/ops/map.h"
#include "tally/engine/tensor/checks.h"
#include "tally/nn/functional.h"

namespace tally {
namespace detail::activations {
namespace {

// The second derivative of x * sigmoid(v), from v and its two derivatives.
Tensor gated_curvature(const Tensor& x, const Tensor& v, const Operand& dv, const Operand& ddv) {
  const Tensor gate = v.sigmoid();
  return gate * (1 - gate) * ((x * (1 - 2 * gate) * dv + 2) * dv + x * ddv);
}

Tensor silu_curvature(const Tensor& x) { return gated_curvature(x, x, 1, 0); }

Tensor gelu_curvature(const Tensor& x) { return (x.square() / -2).exp() * kernels::normal_peak * (2 - x.square()); }

Tensor gelu_tanh_curvature(const Tensor& x) {
  return gated_curvature(x, kernels::gelu_logit<double>(x), kernels::gelu_logit_slope<double>(x),
                         x * (6 * kernels::gelu_cubic));
}

// The rule of a derivative: a is the gradient, and b the activation's input.
template <const Rule& Itself, Tensor (*Curvature)(const Tensor&)>
constexpr Rule backward_rule(const char* name, Formula formula) {
  return {name,
          formula,
          {Partial::b, [](Terms& t) { return map(Itself, std::move(t.g), Operand(t.b)); }},
          {Partial::a | Partial::b, [](Terms& t) { return std::move(t.g) * t.a * Curvature(Access::tensor(t.b)); }}};
}

template <const Rule& Derivative>
constexpr Partial through = {Partial::a, [](Terms& t) { return map(Derivative, std::move(t.g), std::move(t.a)); }};

constexpr Rule silu_backward = backward_rule<silu_backward, silu_curvature>("silu_backward", Formula::silu_grad);
constexpr Rule gelu_backward = backward_rule<gelu_backward, gelu_curvature>("gelu_backward", Formula::gelu_grad);
constexpr Rule gelu_tanh_backward =
    backward_rule<gelu_tanh_backward, gelu_tanh_curvature>("gelu_backward", Formula::gelu_tanh_grad);

constexpr Rule silu = {"silu", Formula::silu, through<silu_backward>};
constexpr Rule gelu = {"gelu", Formula::gelu, through<gelu_backward>};
constexpr Rule gelu_tanh = {"gelu", Formula::gelu_tanh, through<gelu_tanh_backward>};

// b is beta, and c the threshold above which it is linear.
constexpr Rule softplus = {"softplus", Formula::softplus, {Partial::a, [](Terms& t) {
                                                             const Tensor scaled = t.a * t.b;
                                                             return std::move(t.g) *
                                                                    where(scaled > t.c, 1, scaled.sigmoid());
                                                           }}};

}  // namespace
}  // namespace detail::activations

Tensor gelu(Tensor x, const GeluOptions& options) {
  const bool exact = options.approximate == GeluApproximation::none;
  return detail::map(exact ? detail::activations::gelu : detail::activations::gelu_tanh, std::move(x));
}

Tensor silu(Tensor x) { return detail::map(detail::activations::silu, std::move(x)); }

Tensor softplus(Tensor x, double beta, double threshold) {
  if (beta == 0 || !std::isfinite(beta)) detail::fail("softplus", "expected a finite beta other than 0, got {}", beta);
  return detail::map(detail::activations::softplus, std::move(x), beta, threshold);
}

Tensor dropout(Tensor x, double p, bool training) {
  detail::impl(x, "dropout");
  if (!(p >= 0 && p <= 1)) detail::fail("dropout", "expected a probability from 0 to 1, got {}", p);
  if (!training || p == 0) return x;
  detail::check_floating("dropout", x);
  Tensor mask = detail::map({"dropout", kernels::Formula::dropout_mask}, rand_like(x), p);
  return std::move(x) * std::move(mask);
}

}  // namespace tally
