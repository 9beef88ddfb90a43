// What the constructors of layers and optimizers share.
#pragma once

#include <cmath>
#include <limits>

#include "tally/engine/core/fail.h"
#include "tally/engine/ops/ops.h"

namespace tally::detail {

inline void check_positive(const char* layer, const char* what, std::int64_t value) {
  if (value < 1) fail(layer, "expected {} of 1 or more, got {}", what, value);
}

inline void check_setting(const char* owner, const char* what, double value,
                          double below = std::numeric_limits<double>::infinity(), double least = 0) {
  if (!(value >= least && value < below)) fail(owner, "expected {} in [{}, {}), got {}", what, least, below, value);
}

inline void check_probability(const char* layer, const char* what, double value) {
  if (!(value >= 0 && value <= 1)) fail(layer, "expected {} from 0 to 1, got {}", what, value);
}

// PyTorch's default: uniform within 1 / sqrt(fan_in) of zero.
inline Tensor uniform_parameter(const Dims& sizes, std::int64_t fan_in) {
  const double bound = 1 / std::sqrt(static_cast<double>(fan_in));
  return (rand(sizes) * (2 * bound) - bound).requires_grad_();
}

}  // namespace tally::detail
