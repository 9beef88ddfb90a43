#include "tally/engine/ops/window.h"

#include "tally/engine/tensor/checks.h"
#include "tally/engine/tensor/impl.h"

namespace tally::detail {

std::array<Index, 3> per_dimension(const char* operation, const char* option, const Dims& values, int rank,
                                   Index least) {
  constexpr Index most = Index{1} << 24;  // keeps the arithmetic on sizes far from overflow
  if (values.size() != 1 && values.size() != rank) {
    fail(operation, "expected {} with one value or one for each of {} dimensions, got {}", option, rank, values);
  }
  std::array<Index, 3> result = {least, least, least};
  for (int d = 0; d < rank; ++d) {
    const Index value = result[3 - rank + d] = values[values.size() == 1 ? 0 : d];
    if (value < least || value > most)
      fail(operation, "expected {} from {} to {}, got {}", option, least, most, values);
  }
  return result;
}

std::array<Index, 3> spatial_sizes(const Dims& sizes, int rank) {
  std::array<Index, 3> result = {1, 1, 1};
  std::copy(sizes.end() - rank, sizes.end(), result.end() - rank);
  return result;
}

Dims with_spatial_sizes(Dims sizes, int rank, const std::array<Index, 3>& spatial) {
  std::copy(spatial.end() - rank, spatial.end(), sizes.end() - rank);
  return sizes;
}

void check_spatial_input(const char* operation, const Tensor& input, int rank) {
  check_floating(operation, input);
  const int batch_dims = input.dim() - rank - 1;
  if (batch_dims != 0 && batch_dims != 1) {
    fail(operation, "expected an input of {} dimensions, or {} without a batch, got shape {}", rank + 2, rank + 1,
         input.sizes());
  }
  if (product(input.sizes(), batch_dims) == 0) {
    fail(operation, "expected an input in which only the batch may be empty, got shape {}", input.sizes());
  }
}

void slide(const char* operation, kernels::Window& window, int rank) {
  for (int d = 0; d < 3; ++d) {
    const Index padded = window.input[d] + 2 * window.padding[d];
    const Index reach = window.dilation[d] * (window.kernel[d] - 1) + 1;
    if (padded < reach) {
      fail(operation, "expected a padded input at least as large as the window, {}, in spatial dimension {}, got {}",
           reach, d - (3 - rank), padded);
    }
    window.output[d] = (padded - reach) / window.stride[d] + 1;
  }
}

kernels::Window pooling_window(const char* operation, const Tensor& input, int rank, const PoolOptions& options) {
  check_spatial_input(operation, input, rank);
  kernels::Window window = {
      .input = spatial_sizes(input.sizes(), rank),
      .output = {},
      .kernel = per_dimension(operation, "kernel_size", options.kernel_size, rank, 1),
      .stride =
          per_dimension(operation, "stride", options.stride.empty() ? options.kernel_size : options.stride, rank, 1),
      .padding = per_dimension(operation, "padding", options.padding, rank, 0),
      .dilation = {1, 1, 1}};
  for (int d = 0; d < 3; ++d) {
    if (2 * window.padding[d] > window.kernel[d]) {
      fail(operation, "expected padding of at most half the kernel size {}, got {}", options.kernel_size,
           options.padding);
    }
  }
  slide(operation, window, rank);
  return window;
}

}  // namespace tally::detail
