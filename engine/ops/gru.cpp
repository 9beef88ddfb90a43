// The GRU's gates: one fused kernel each way, and the composed form for higher derivatives.
#include "tally/engine/ops/gru.h"

#include "tally/engine/autograd/op.h"
#include "tally/engine/ops/ops.h"
#include "tally/engine/tensor/checks.h"

namespace tally {
namespace detail {
namespace {

Tensors composed_gates(const Tensors& in) {
  const Tensors input = in[0].chunk(3, 1), hidden = in[1].chunk(3, 1);
  const Tensor reset = sigmoid(input[0] + hidden[0]), update = sigmoid(input[1] + hidden[1]);
  const Tensor candidate = tanh(input[2] + reset * hidden[2]);
  return {candidate + update * (in[2] - candidate)};
}

template <class Kernel, class... Rest>
void launch_gates(Kernel kernel, const Tensor& from_input, const Tensor& from_hidden, const Tensor& hidden,
                  const Rest&... rest) {
  if (hidden.numel() == 0) return;
  const Tensor a = dense("gru", from_input), b = dense("gru", from_hidden), h = dense("gru", hidden);
  launch("gru", h.device(), kernel,
         kernels::GruCell{h.dtype(), h.size(0), h.size(1), address(a), address(b), address(h)}, rest...);
}

}  // namespace

Tensor gru_gates(const Tensor& from_input, const Tensor& from_hidden, const Tensor& hidden) {
  Op op("gru", {&from_input, &from_hidden, &hidden});
  op.save(0, from_input);
  op.save(1, from_hidden);
  op.save(2, hidden);
  Tensor next = allocate("gru", hidden.sizes(), hidden);
  launch_gates(&Backend::gru_cell, from_input, from_hidden, hidden, address(next));
  return op.finish(std::move(next), [](Backward& pass) {
    const std::array<Tensor, 3> in = {pass.saved(0), pass.saved(1), pass.saved(2)};
    if (is_grad_enabled()) return pass.differentiate(composed_gates, {in.begin(), in.end()});
    std::array<Tensor, 3> grads;
    for (std::size_t i = 0; i < in.size(); ++i) grads[i] = allocate("gru", in[i].sizes(), in[i]);
    const Tensor g = dense("gru", pass.grad());
    launch_gates(&Backend::gru_cell_backward, in[0], in[1], in[2], address(g),
                 kernels::GruCellGradients{address(grads[0]), address(grads[1]), address(grads[2])});
    for (std::size_t i = 0; i < in.size(); ++i) pass.give(i, std::move(grads[i]));
  });
}

}  // namespace detail

Tensor gru_cell(const Tensor& input, const Tensor& hidden, const Tensor& weight_ih, const Tensor& weight_hh,
                const Tensor& bias_ih, const Tensor& bias_hh) {
  const char* name = "gru_cell";
  for (const Tensor* required : {&hidden, &weight_ih, &weight_hh}) detail::check_same_device(name, input, *required);
  detail::check_alike(name, input, {&hidden, &weight_ih, &weight_hh, &bias_ih, &bias_hh});
  if (input.dim() != 2 || hidden.dim() != 2 || input.size(0) != hidden.size(0)) {
    detail::fail(name, "expected input [batch, features] and hidden [batch, width], got {} and {}", input.sizes(),
                 hidden.sizes());
  }
  const std::int64_t gates = 3 * hidden.size(1);
  detail::check_sizes(name, "weight_ih", weight_ih, {gates, input.size(1)});
  detail::check_sizes(name, "weight_hh", weight_hh, {gates, hidden.size(1)});
  detail::check_sizes(name, "bias_ih", bias_ih, gates);
  detail::check_sizes(name, "bias_hh", bias_hh, gates);
  const Tensor from_input = linear(input, weight_ih, bias_ih);
  return detail::gru_gates(from_input, linear(hidden, weight_hh, bias_hh), hidden);
}

}  // namespace tally
