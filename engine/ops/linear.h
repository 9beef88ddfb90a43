#pragma once

#include "tally/engine/tensor/tensor.h"

namespace tally::detail {

// linear(), whose forward reads the weight's values from `copy`, which may have a better layout.
Tensor linear_from_copy(const Tensor& input, const Tensor& weight, const Tensor& bias, const Tensor& copy);

}  // namespace tally::detail
