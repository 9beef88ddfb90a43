// The LSTM's gates: one fused kernel each way, and the composed form for higher derivatives.
#include "tally/engine/autograd/op.h"
#include "tally/engine/tensor/checks.h"
#include "tally/nn/functional.h"
#include "tally/nn/functional/lstm_gates.h"

namespace tally {
namespace detail {
namespace {

Tensors composed_lstm(const Tensors& in) {
  const Tensors gates = in[0].chunk(4, 1);
  const Tensor next_cell = gates[1].sigmoid() * in[1] + gates[0].sigmoid() * gates[2].tanh();
  return {gates[3].sigmoid() * next_cell.tanh(), next_cell};
}

template <class... Rest>
void launch_lstm(const Tensor& sums, const Tensor& cell, Rest... rest) {
  if (cell.numel() == 0) return;
  const Tensor gates = dense("lstm", sums), state = dense("lstm", cell);
  launch("lstm", cell.device(), &Backend::lstm_cell,
         kernels::LstmCell{cell.dtype(), cell.size(0), cell.size(1), address(gates), address(state), rest...});
}

void lstm_backward(Backward& pass) {
  const Tensor sums = pass.saved(0), cell = pass.saved(1);
  if (is_grad_enabled()) return pass.differentiate(composed_lstm, {sums, cell});
  const Tensor d_hidden = dense("lstm", pass.grad_or_zeros(0)), d_next = dense("lstm", pass.grad_or_zeros(1));
  Tensor d_sums = allocate("lstm", sums.sizes(), sums), d_cell = allocate("lstm", cell.sizes(), cell);
  launch_lstm(sums, cell, nullptr, nullptr, address(d_hidden), address(d_next), address(d_sums), address(d_cell));
  pass.give(0, std::move(d_sums));
  pass.give(1, std::move(d_cell));
}

}  // namespace

std::pair<Tensor, Tensor> lstm_gates(const Tensor& from_input, const Tensor& from_hidden, const Tensor& cell) {
  const Tensor sums = from_input + from_hidden;
  Op op("lstm", {&sums, &cell});
  op.save(0, sums);
  op.save(1, cell);
  const std::array next = {allocate("lstm", cell.sizes(), cell), allocate("lstm", cell.sizes(), cell)};
  launch_lstm(sums, cell, address(next[0]), address(next[1]));
  op.finish_all(next, lstm_backward);
  return {next[0], next[1]};
}

}  // namespace detail

std::pair<Tensor, Tensor> lstm_cell(const Tensor& input, const Tensor& hidden, const Tensor& cell,
                                    const Tensor& weight_ih, const Tensor& weight_hh, const Tensor& bias_ih,
                                    const Tensor& bias_hh) {
  const char* name = "lstm_cell";
  for (const Tensor* required : {&hidden, &cell, &weight_ih, &weight_hh})
    detail::check_same_device(name, input, *required);
  detail::check_alike(name, input, {&hidden, &cell, &weight_ih, &weight_hh, &bias_ih, &bias_hh});
  if (input.dim() != 2 || hidden.dim() != 2 || input.size(0) != hidden.size(0)) {
    detail::fail(name, "expected input [batch, features] and hidden [batch, width], got {} and {}", input.sizes(),
                 hidden.sizes());
  }
  const std::int64_t rows = 4 * hidden.size(1);
  detail::check_sizes(name, "a cell", cell, hidden.sizes());
  detail::check_sizes(name, "weight_ih", weight_ih, {rows, input.size(1)});
  detail::check_sizes(name, "weight_hh", weight_hh, {rows, hidden.size(1)});
  detail::check_sizes(name, "bias_ih", bias_ih, rows);
  detail::check_sizes(name, "bias_hh", bias_hh, rows);

  const Tensor from_input = linear(input, weight_ih, bias_ih);
  return detail::lstm_gates(from_input, linear(hidden, weight_hh, bias_hh), cell);
}

}  // namespace tally
