// Layer normalisation. One node saves the input and two numbers for each row.
#include "tally/engine/autograd/op.h"
#include "tally/engine/tensor/checks.h"
#include "tally/nn/functional.h"

namespace tally {
namespace detail {
namespace {

// `mean` and `inverse_std` have an element for each row.
template <class Kernel, class... Rest>
void launch_rows(const char* name, Kernel kernel, const Tensor& x, const Tensor& weight, const Tensor& mean,
                 const Tensor& inverse_std, double eps, const Rest&... rest) {
  const Tensor in = dense(name, x), scales = dense(name, weight);
  launch(name, x.device(), kernel,
         kernels::LayerNorm{x.dtype(), mean.numel(), x.numel() / mean.numel(), eps, address(in), address(scales),
                            address(mean), address(inverse_std)},
         rest...);
}

Tensor scaled_and_shifted(Tensor x, const Tensor& weight, const Tensor& bias) {
  if (weight.defined()) x = std::move(x) * weight;
  if (bias.defined()) x = std::move(x) + bias;
  return x;
}

Tensor composed_layer_norm(const Tensor& x, int rank, const Tensor& weight, const Tensor& bias, double eps) {
  Dims last;
  for (int d = -rank; d < 0; ++d) last.push_back(d);
  const Tensor centred = x - x.mean(last, {.keepdim = true});
  return scaled_and_shifted(centred * (centred.square().mean(last, {.keepdim = true}) + eps).rsqrt(), weight, bias);
}

void layer_norm_backward(Backward& pass, int rank, double eps) {
  const char* name = "layer_norm_backward";
  const Tensor x = pass.saved(0), weight = pass.saved(1);
  pass.give(2, pass.grad());
  if (is_grad_enabled()) {
    return pass.differentiate(
        [=](const Tensors& in) { return Tensors{composed_layer_norm(in[0], rank, in[1], {}, eps)}; }, {x, weight});
  }
  Tensor dy = pass.take_grad();
  dy = dense(name, dy);
  Tensor dx = !pass.wants(0) ? Tensor() : is_reusable(dy) ? dy : allocate(name, x.sizes(), x);
  Tensor dweight = pass.wants(1) ? allocate(name, weight.sizes(), x) : Tensor();
  launch_rows(name, &Backend::layer_norm_backward, x, weight, pass.saved(2), pass.saved(3), eps,
              kernels::LayerNormBackward{address(dy), address(dx), address(dweight)});
  dy = {};
  pass.give(0, std::move(dx));
  pass.give(1, std::move(dweight));
}

Tensor fused_layer_norm(const Tensor& x, int rank, const Tensor& weight, const Tensor& bias, double eps) {
  Op op("layer_norm", {&x, &weight, &bias});
  const Index rows = product(x.sizes(), 0, x.dim() - rank);
  const Tensor mean = allocate(op.name(), rows, x), inverse_std = allocate(op.name(), rows, x);
  const Tensor shifts = dense(op.name(), bias);
  Tensor y = allocate(op.name(), x.sizes(), x);
  launch_rows(op.name(), &Backend::layer_norm, x, weight, mean, inverse_std, eps, address(y), address(shifts));
  int slot = 0;
  for (const Tensor* tensor : {&x, &weight, &mean, &inverse_std}) op.save(slot++, *tensor);
  return op.finish(std::move(y), [rank, eps](Backward& pass) { layer_norm_backward(pass, rank, eps); });
}

}  // namespace
}  // namespace detail

Tensor layer_norm(const Tensor& input, const Dims& normalized_shape, const Tensor& weight, const Tensor& bias,
                  double eps) {
  const char* name = "layer_norm";
  detail::check_alike(name, input, {&weight, &bias});
  const Dims sizes = input.sizes();
  const int rank = normalized_shape.size();
  if (rank == 0 || rank > sizes.size() || !std::equal(sizes.end() - rank, sizes.end(), normalized_shape.begin())) {
    detail::fail(name, "expected a normalized_shape that the input's {} ends with, got {}", sizes, normalized_shape);
  }
  detail::check_sizes(name, "a weight", weight, normalized_shape);
  detail::check_sizes(name, "a bias", bias, normalized_shape);
  if (!(eps >= 0)) detail::fail(name, "expected eps of 0 or more, got {}", eps);
  if (input.numel() == 0) return detail::scaled_and_shifted(input.clone(), weight, bias);
  return detail::fused_layer_norm(input, rank, weight, bias, eps);
}

}  // namespace tally
