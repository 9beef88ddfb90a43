// What GRU and LSTM share: the parameters, the layers and directions, and the shapes of a call.
#pragma once

#include <cstdint>
#include <vector>

#include "tally/nn/module.h"

namespace tally::detail {

class Recurrent : public nn::Module {
 public:
  void visit(nn::Visitor& visitor) override;
  using Module::register_forward_hook;
  using Module::register_forward_pre_hook;

 protected:
  struct Settings {
    std::int64_t num_layers;
    bool bias, batch_first, bidirectional;
    double dropout;
  };

  // One direction of one layer.
  struct Cell {
    Tensor weight_ih, weight_hh, bias_ih, bias_hh;
  };

  Recurrent(const char* name, std::int64_t gates, std::int64_t input_size, std::int64_t hidden_size,
            const Settings& settings);

  // Returns the output sequence. `states` go in as given, or undefined for zeros, and come out as they end.
  Tensor run(const Tensor& given, Tensors& states);

  // Moves one cell's states, each [batch, hidden_size], on by a step. The first state is also the output.
  virtual void advance(const Tensor& from_input, const Tensor& from_hidden, Tensors& states) const = 0;

 private:
  Tensor run_layers(Tensor sequence, Tensors& states) const;
  Tensor run_cell(const Cell& cell, bool reverse, const Tensor& sequence, Tensors& states) const;

  const char* name_;
  Settings settings_;
  std::int64_t directions_;
  std::vector<Cell> cells_;
};

}  // namespace tally::detail
