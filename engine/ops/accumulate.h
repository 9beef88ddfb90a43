// The operations with which gradients are added up. reduce.cpp and matmul.cpp define them.
#pragma once

#include "tally/engine/tensor/tensor.h"

namespace tally::detail {

// Sums a gradient over the dimensions along which `sizes` was broadcast.
Tensor sum_to(Tensor gradient, const Dims& sizes);

// The gradient of the input of a softmax, or of its logarithm, whose dense result was y.
Tensor softmax_gradient(Tensor gradient, const Tensor& y, int dim, bool log);

// total += left^T right, unrecorded.
void add_product(const Tensor& total, const Tensor& left, const Tensor& right);

}  // namespace tally::detail
