#pragma once

#include <cstdint>

#include "tally/nn/recurrent.h"

namespace tally::nn {

struct LSTMOptions {
  std::int64_t num_layers = 1;
  bool bias = true;
  bool batch_first = false;
  bool bidirectional = false;
  double dropout = 0;  // between the layers
};

struct LSTMOutput {
  Tensor output;  // [length, batch, directions * hidden_size]
  Tensor hidden;  // [layers * directions, batch, hidden_size]
  Tensor cell;    // the same
};

class LSTM : public detail::Recurrent {
 public:
  LSTM(std::int64_t input_size, std::int64_t hidden_size, const LSTMOptions& options = {});

  // `input` is [length, batch, input_size], or has no batch dimension. An undefined state is zeros.
  // Hooks see the input and the output sequence.
  LSTMOutput operator()(const Tensor& input, const Tensor& hidden = {}, const Tensor& cell = {});

 private:
  void advance(const Tensor& from_input, const Tensor& from_hidden, Tensors& states) const override;
};

}  // namespace tally::nn
