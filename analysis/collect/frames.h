// Frames of the engine's memory for a report's timeline, over all devices.
#pragma once

#include <cstdint>

#include "tally/analysis/report/timeline.h"
#include "tally/engine/core/registry.h"

namespace tally::detail {

Timeline::Frame take_frame(std::int64_t step);

// To name every byte takes a walk over all that is alive, which in a long leak would cost more than the loop itself.
class FrameSource {
 public:
  // A frame as take_frame() gives it or, when walks are over their budget, the last such with today's totals.
  Timeline::Frame next(std::int64_t step, const Timeline& timeline);

 private:
  std::uint64_t first_serial_ = Registry::last_serial();
  std::int64_t walked_ = 0;  // objects
};

}  // namespace tally::detail
