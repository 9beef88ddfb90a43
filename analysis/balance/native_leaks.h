// Which of the piles in a script's native heap are leaks.
#pragma once

#include "tally/analysis/balance/rises.h"

namespace tally::detail {

inline constexpr double least_native_leak = 512;  // bytes a step, under one line: PyTorch's own caches drift by less

// All are by line.
struct NativeLeaks {
  std::vector<NativePile> certain = {};
  std::vector<NativePile> possible = {};  // these are leaks only if the meters have a rise to explain
  double cached_a_step = 0;               // in known caches
  double shapes_a_step = 0;               // the part in those that new shapes fill
};

NativeLeaks find_native_leaks(const Recording& recording, std::span<const Rise> rises, bool batches_grow,
                              std::vector<std::string>& notes);

double rate_of(std::span<const NativePile> piles);

}  // namespace tally::detail
