#pragma once

#include <algorithm>
#include <cstdint>

#include "tally/engine/core/registry.h"

namespace tally::detail {

// Tells an object's step of birth from its serial number.
struct Births {
  Vector<std::uint64_t> step_ends = {};  // the newest serial number before step 1, and after each step

  std::int64_t steps() const { return std::ssize(step_ends) - 1; }
  // 0 for before the loop.
  std::int64_t step_of(std::uint64_t serial) const {
    return std::lower_bound(step_ends.begin(), step_ends.end(), serial) - step_ends.begin();
  }
};

}  // namespace tally::detail
