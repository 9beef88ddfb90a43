// The ways in which a trace can be cut into steps. steps.cpp gives the rules.
#pragma once

#include "tally/analysis/snapshot/analysis.h"

namespace tally::detail::snapshots {

struct Steps {
  std::vector<std::int64_t> starts;  // events, at least Growth::fewest_steps
  bool by_optimizer = false;
  bool can_show_flat = true;  // false if they are only a part of the program's work
};

struct StepSearch {
  std::vector<Steps> found;              // the likeliest first
  std::optional<Growth::Doubt> doubted;  // a loop whose turns may be layers
};
StepSearch find_steps(const DeviceHistory& device, std::span<const Lifetime> lifetimes, const Sites& sites);

}  // namespace tally::detail::snapshots
