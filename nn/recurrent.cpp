#include "tally/nn/recurrent.h"

#include <tuple>

#include "tally/engine/ops/gru.h"
#include "tally/engine/ops/linear.h"
#include "tally/engine/tensor/checks.h"
#include "tally/engine/tensor/impl.h"
#include "tally/nn/construction.h"
#include "tally/nn/functional.h"
#include "tally/nn/functional/lstm_gates.h"
#include "tally/nn/gru.h"
#include "tally/nn/lstm.h"
#include "tally/nn/members.h"

namespace tally {
namespace detail {

Recurrent::Recurrent(const char* name, std::int64_t gates, std::int64_t input_size, std::int64_t hidden_size,
                     const Settings& settings)
    : name_(name), settings_(settings), directions_(settings.bidirectional ? 2 : 1) {
  check_positive(name, "input_size", input_size);
  check_positive(name, "hidden_size", hidden_size);
  check_positive(name, "num_layers", settings.num_layers);
  check_probability(name, "dropout", settings.dropout);
  const auto parameter = [&](const Dims& sizes) { return uniform_parameter(sizes, hidden_size); };
  for (std::int64_t i = 0; i < settings.num_layers * directions_; ++i) {
    Cell& cell = cells_.emplace_back();
    cell.weight_ih = parameter({gates * hidden_size, i < directions_ ? input_size : directions_ * hidden_size});
    cell.weight_hh = parameter({gates * hidden_size, hidden_size});
    if (!settings.bias) continue;
    cell.bias_ih = parameter(gates * hidden_size);
    cell.bias_hh = parameter(gates * hidden_size);
  }
}

void Recurrent::visit(nn::Visitor& visitor) {
  for (std::size_t i = 0; i < cells_.size(); ++i) {
    const std::string suffix = fmt::format("_l{}{}", i / directions_, i % directions_ == 1 ? "_reverse" : "");
    visitor.parameter("weight_ih" + suffix, cells_[i].weight_ih);
    visitor.parameter("weight_hh" + suffix, cells_[i].weight_hh);
    visitor.parameter("bias_ih" + suffix, cells_[i].bias_ih);
    visitor.parameter("bias_hh" + suffix, cells_[i].bias_hh);
  }
}

Tensor Recurrent::run(const Tensor& given, Tensors& states) {
  const ModuleCall call(this);
  const Tensor input = run_forward_pre_hooks(given);
  const Cell& first = cells_.front();
  for (const Tensor& state : states) check_alike(name_, input, {&first.weight_ih, &state});
  const bool batched = input.dim() == 3, swapped = batched && settings_.batch_first;
  if ((!batched && input.dim() != 2) || input.size(-1) != first.weight_ih.size(1) || input.size(swapped ? 1 : 0) == 0) {
    fail(name_, "expected an input of shape [{}, {}] with a length of 1 or more, got {}",
         settings_.batch_first ? "batch, length" : "length, batch", first.weight_ih.size(1), input.sizes());
  }
  Dims state_sizes = {std::ssize(cells_), first.weight_hh.size(1)};
  if (batched) state_sizes.insert(1, input.size(swapped ? 0 : 1));
  for (Tensor& state : states) {
    check_sizes(name_, &state == states.data() ? "a hidden state" : "a cell state", state, state_sizes);
    if (!state.defined()) state = zeros(state_sizes, input.options());
    if (!batched) state = state.unsqueeze(1);
  }

  Tensor output = run_layers(swapped ? input.transpose(0, 1) : batched ? input : input.unsqueeze(1), states);
  // Copies rather than views, so that an in-place operation may follow.
  if (swapped) output = output.transpose(0, 1).clone();
  if (!batched) {
    output = output.squeeze(1).clone();
    for (Tensor& state : states) state = state.squeeze(1).clone();
  }
  return run_forward_hooks(input, std::move(output));
}

Tensor Recurrent::run_layers(Tensor sequence, Tensors& states) const {
  std::vector<Tensors> by_cell(cells_.size());
  for (const Tensor& state : states) {
    const Tensors rows = state.unbind();
    for (std::size_t i = 0; i < rows.size(); ++i) by_cell[i].push_back(rows[i]);
  }
  for (std::size_t layer = 0; layer < cells_.size(); layer += directions_) {
    if (layer > 0) sequence = dropout(sequence, settings_.dropout, is_training());
    Tensors outputs;
    for (std::size_t i = layer; i < layer + directions_; ++i) {
      outputs.push_back(run_cell(cells_[i], i != layer, sequence, by_cell[i]));
    }
    sequence = directions_ == 1 ? outputs[0] : cat(outputs, 2);
  }
  for (std::size_t n = 0; n < states.size(); ++n) {
    Tensors rows;
    for (const Tensors& of_cell : by_cell) rows.push_back(of_cell[n]);
    states[n] = stack(rows);
  }
  return sequence;
}

Tensor Recurrent::run_cell(const Cell& cell, bool reverse, const Tensor& sequence, Tensors& states) const {
  // The input's share of every step is one large product. Each step's output then takes its place.
  Tensors steps = linear(sequence, cell.weight_ih, cell.bias_ih).unbind();
  // A product of more than a few rows would transpose the weights in every step.
  const bool turns = steps.size() > 4 && sequence.size(1) > 8;
  const Tensor weights = turns ? cell.weight_hh.detach().t().contiguous().t() : cell.weight_hh;
  for (std::size_t n = 0; n < steps.size(); ++n) {
    Tensor& step = steps[reverse ? steps.size() - 1 - n : n];
    advance(step, linear_from_copy(states[0], cell.weight_hh, cell.bias_hh, weights), states);
    step = states[0];
  }
  return stack(steps);
}

}  // namespace detail

namespace nn {

GRU::GRU(std::int64_t input_size, std::int64_t hidden_size, const GRUOptions& options)
    : Recurrent("GRU", 3, input_size, hidden_size,
                {options.num_layers, options.bias, options.batch_first, options.bidirectional, options.dropout}) {}

GRUOutput GRU::operator()(const Tensor& input, const Tensor& hidden) {
  Tensors states = {hidden};
  Tensor output = run(input, states);
  return {std::move(output), std::move(states[0])};
}

void GRU::advance(const Tensor& from_input, const Tensor& from_hidden, Tensors& states) const {
  states[0] = detail::gru_gates(from_input, from_hidden, states[0]);
}

LSTM::LSTM(std::int64_t input_size, std::int64_t hidden_size, const LSTMOptions& options)
    : Recurrent("LSTM", 4, input_size, hidden_size,
                {options.num_layers, options.bias, options.batch_first, options.bidirectional, options.dropout}) {}

LSTMOutput LSTM::operator()(const Tensor& input, const Tensor& hidden, const Tensor& cell) {
  Tensors states = {hidden, cell};
  Tensor output = run(input, states);
  return {std::move(output), std::move(states[0]), std::move(states[1])};
}

void LSTM::advance(const Tensor& from_input, const Tensor& from_hidden, Tensors& states) const {
  std::tie(states[0], states[1]) = detail::lstm_gates(from_input, from_hidden, states[1]);
}

}  // namespace nn
}  // namespace tally
