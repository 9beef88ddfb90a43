// Decides when a process that is only metered must be captured after all. A capture writes to the pages that a forked
// process shares with its parent, so one that does not grow is spared.
#pragma once

#include <array>

#include "tally/analysis/growth/floor.h"
#include "tally/analysis/process/meters.h"

namespace tally::detail {

class Alarm {
 public:
  // Whether a meter's floor has kept rising.
  bool rings(std::int64_t step, const Meters& meters);

 private:
  std::array<Floor, 5> floors_;
};

}  // namespace tally::detail
