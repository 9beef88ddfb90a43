#include "tally/nn/clip.h"

#include <cmath>

#include "tally/engine/autograd/grad_mode.h"
#include "tally/engine/ops/ops.h"
#include "tally/engine/tensor/checks.h"
#include "tally/engine/tensor/impl.h"

namespace tally::nn {

Tensor clip_grad_norm_(const Tensors& parameters, double max_norm, const ClipGradNormOptions& options) {
  const char* name = "clip_grad_norm_";
  if (!(max_norm >= 0)) detail::fail(name, "expected a max_norm of 0 or more, got {}", max_norm);
  if (!(options.norm_type >= 1)) detail::fail(name, "expected a norm_type of 1 or more, got {}", options.norm_type);

  const NoGrad no_grad;
  Tensors gradients, norms;
  for (const Tensor& parameter : parameters) {
    detail::check_floating(name, parameter);
    const Tensor gradient = parameter.grad();
    if (!gradient.defined() || gradient.numel() == 0) continue;
    gradients.push_back(gradient);
    norms.push_back(gradient.norm(options.norm_type).to(gradients[0].device()));
  }
  if (gradients.empty()) return zeros({});

  Tensor total = stack(norms).norm(options.norm_type);
  if (options.error_if_nonfinite && total.device().type() != DeviceType::meta && !std::isfinite(total.item())) {
    detail::fail(name, "expected gradients of finite norm, got {}", total.item());
  }
  // Always multiplying, if only by 1, spares a GPU the wait for the norm's value.
  constexpr double guard_against_zero = 1e-6;
  const Tensor scale = (max_norm / (total + guard_against_zero)).clamp({}, 1);
  for (const Tensor& gradient : gradients) gradient.mul_(scale.to(gradient.device(), gradient.dtype()));
  return total;
}

}  // namespace tally::nn
