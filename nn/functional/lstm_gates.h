#pragma once

#include <utility>

#include "tally/engine/tensor/tensor.h"

namespace tally::detail {

// The next hidden state and cell, each [batch, width], from the two products [batch, 4 * width] and the last cell.
std::pair<Tensor, Tensor> lstm_gates(const Tensor& from_input, const Tensor& from_hidden, const Tensor& cell);

}  // namespace tally::detail
