// Frames of the engine's memory for a report's timeline, over all devices.
#pragma once

#include <cstdint>

#include "tally/analysis/report/timeline.h"

namespace tally::detail {

Timeline::Frame take_frame(std::int64_t step);

// The same without a walk over all that is alive: an earlier frame, with today's totals.
Timeline::Frame estimate_frame(std::int64_t step, Timeline::Frame frame);

}  // namespace tally::detail
