// Layer normalisation. Seen as a batch of one with a channel for each row, it is batch normalisation, whose kernels it
// borrows. One node saves the input and two numbers for each row.
#include "tally/engine/autograd/op.h"
#include "tally/engine/tensor/checks.h"
#include "tally/nn/functional.h"

namespace tally {
namespace detail {
namespace {

struct RowStatistics {
  Tensor mean, inverse_std;  // in the input's shape, with 1 for each normalised dimension

  template <class Kernel, class Rest>
  void run(const char* name, Kernel kernel, const Tensor& x, double eps, const Rest& rest) const {
    const Index rows = mean.numel();
    const Tensor in = dense(name, x), unit = ones(rows, x.options());
    launch(name, x.device(), kernel,
           kernels::BatchNorm{x.dtype(), 1, rows, x.numel() / rows, eps, address(in), address(unit), address(mean),
                              address(inverse_std)},
           rest);
  }
};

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
  const RowStatistics rows = {dense(name, pass.saved(2)), dense(name, pass.saved(3))};
  if (pass.wants(1)) pass.give(1, (x - rows.mean) * rows.inverse_std * pass.grad());
  if (!pass.wants(0)) return;
  const Tensor dy = dense(name, scaled_and_shifted(pass.take_grad(), weight, {}));
  const Tensor unused_dweight = allocate(name, rows.mean.sizes(), x),
               unused_dbias = allocate(name, rows.mean.sizes(), x);
  Tensor dx = allocate(name, x.sizes(), x);
  rows.run(name, &Backend::batch_norm_backward, x, eps,
           kernels::BatchNormBackward{address(dy), address(dx), address(unused_dweight), address(unused_dbias)});
  pass.give(0, std::move(dx));
}

Tensor fused_layer_norm(const Tensor& x, int rank, const Tensor& weight, const Tensor& bias, double eps) {
  Op op("layer_norm", {&x, &weight, &bias});
  Dims per_row = x.sizes();
  std::fill(per_row.end() - rank, per_row.end(), 1);
  const RowStatistics rows = {allocate(op.name(), per_row, x), allocate(op.name(), per_row, x)};
  Tensor y = allocate(op.name(), x.sizes(), x);
  {
    const NoGrad no_grad;
    const Tensor no_shift = zeros(per_row, x.options());
    rows.run(op.name(), &Backend::batch_norm, x, eps,
             kernels::BatchNormForward{address(no_shift), nullptr, nullptr, 0, address(y)});
    y = scaled_and_shifted(std::move(y), weight, bias);
  }
  int slot = 0;
  for (const Tensor* tensor : {&x, &weight, &rows.mean, &rows.inverse_std}) op.save(slot++, *tensor);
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
