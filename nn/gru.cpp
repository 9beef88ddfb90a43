#include "tally/nn/gru.h"

#include "tally/engine/ops/gru.h"
#include "tally/engine/tensor/checks.h"
#include "tally/engine/tensor/impl.h"
#include "tally/nn/init.h"

namespace tally::nn {

GRU::GRU(std::int64_t input_size, std::int64_t hidden_size, const GRUOptions& options)
    : options_(options), directions_(options.bidirectional ? 2 : 1) {
  detail::check_positive("GRU", "input_size", input_size);
  detail::check_positive("GRU", "hidden_size", hidden_size);
  detail::check_positive("GRU", "num_layers", options.num_layers);
  const auto parameter = [&](const Dims& sizes) { return detail::uniform_parameter(sizes, hidden_size); };
  for (std::int64_t i = 0; i < options.num_layers * directions_; ++i) {
    Cell& cell = cells_.emplace_back();
    cell.weight_ih = parameter({3 * hidden_size, i < directions_ ? input_size : directions_ * hidden_size});
    cell.weight_hh = parameter({3 * hidden_size, hidden_size});
    if (!options.bias) continue;
    cell.bias_ih = parameter(3 * hidden_size);
    cell.bias_hh = parameter(3 * hidden_size);
  }
}

void GRU::visit(Visitor& visitor) {
  for (std::size_t i = 0; i < cells_.size(); ++i) {
    const std::string suffix = fmt::format("_l{}{}", i / directions_, i % directions_ == 1 ? "_reverse" : "");
    visitor.parameter("weight_ih" + suffix, cells_[i].weight_ih);
    visitor.parameter("weight_hh" + suffix, cells_[i].weight_hh);
    visitor.parameter("bias_ih" + suffix, cells_[i].bias_ih);
    visitor.parameter("bias_hh" + suffix, cells_[i].bias_hh);
  }
}

GRUOutput GRU::operator()(const Tensor& input, const Tensor& hidden) {
  const Cell& first = cells_.front();
  detail::check_alike("GRU", input, {&first.weight_ih, &hidden});
  const bool batched = input.dim() == 3, swapped = batched && options_.batch_first;
  if ((!batched && input.dim() != 2) || input.size(-1) != first.weight_ih.size(1) || input.size(swapped ? 1 : 0) == 0) {
    detail::fail("GRU", "expected an input of shape [{}, {}] with a length of 1 or more, got {}",
                 options_.batch_first ? "batch, length" : "length, batch", first.weight_ih.size(1), input.sizes());
  }
  Dims state_sizes = {std::ssize(cells_), first.weight_hh.size(1)};
  if (batched) state_sizes.insert(1, input.size(swapped ? 0 : 1));
  detail::check_sizes("GRU", "a hidden state", hidden, state_sizes);

  const Tensor state = hidden.defined() ? hidden : zeros(state_sizes, input.options());
  GRUOutput result =
      batched ? run(swapped ? input.transpose(0, 1) : input, state) : run(input.unsqueeze(1), state.unsqueeze(1));
  // Copies rather than views, so that an in-place operation may follow.
  if (swapped) result.output = result.output.transpose(0, 1).clone();
  if (!batched) result = {result.output.squeeze(1).clone(), result.hidden.squeeze(1).clone()};
  result.output = run_forward_hooks(input, std::move(result.output));
  return result;
}

GRUOutput GRU::run(Tensor sequence, const Tensor& hidden) const {
  Tensors states = hidden.unbind();
  for (std::size_t layer = 0; layer < cells_.size(); layer += directions_) {
    Tensors outputs;
    for (std::size_t i = layer; i < layer + directions_; ++i) {
      const Cell& cell = cells_[i];
      // The input's share of every step is one large product. Each step's output then takes its place.
      Tensors steps = linear(sequence, cell.weight_ih, cell.bias_ih).unbind();
      for (std::size_t n = 0; n < steps.size(); ++n) {
        Tensor& step = steps[i == layer ? n : steps.size() - 1 - n];
        step = states[i] = detail::gru_gates(step, linear(states[i], cell.weight_hh, cell.bias_hh), states[i]);
      }
      outputs.push_back(stack(steps));
    }
    sequence = directions_ == 1 ? outputs[0] : cat(outputs, 2);
  }
  return {sequence, stack(states)};
}

}  // namespace tally::nn
