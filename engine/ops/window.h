// What convolutions and pooling share: a window that slides over one to three dimensions.
#pragma once

#include <array>

#include "tally/engine/ops/ops.h"
#include "tally/engine/tensor/layout.h"

namespace tally::detail {

// An option's value for each of `rank` dimensions, each at least `least`, which also pads them to three at the front.
std::array<Index, 3> per_dimension(const char* operation, const char* option, const Dims& values, int rank,
                                   Index least);

// The last `rank` of `sizes`, padded to three with ones.
std::array<Index, 3> spatial_sizes(const Dims& sizes, int rank);
// `sizes` with its last `rank` replaced.
Dims with_spatial_sizes(Dims sizes, int rank, const std::array<Index, 3>& spatial);

// Checks for [batch, channels, spatial...], with or without the batch.
void check_spatial_input(const char* operation, const Tensor& input, int rank);
// Works out window.output from the rest.
void slide(const char* operation, kernels::Window& window, int rank);
// Checks a pooling's input and options too.
kernels::Window pooling_window(const char* operation, const Tensor& input, int rank, const PoolOptions& options);

const char* convolution_name(int rank, bool transposed);
Tensor convolution(int rank, bool transposed, const Tensor& input, const Tensor& weight, const Tensor& bias,
                   const ConvOptions& options);

}  // namespace tally::detail
