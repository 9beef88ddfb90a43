#include "tally/engine/tensor/checks.h"
#include "tally/engine/tensor/impl.h"
#include "tally/nn/functional.h"
#include "tally/nn/functional/lstm_gates.h"

namespace tally {

std::pair<Tensor, Tensor> detail::lstm_gates(const Tensor& from_input, const Tensor& from_hidden, const Tensor& cell) {
  const Tensors gates = (from_input + from_hidden).chunk(4, 1);
  const Tensor admit = gates[0].sigmoid(), keep = gates[1].sigmoid(), candidate = gates[2].tanh();
  const Tensor emit = gates[3].sigmoid(), kept = keep * cell, next_cell = kept + admit * candidate;
  return {emit * next_cell.tanh(), next_cell};
}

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
