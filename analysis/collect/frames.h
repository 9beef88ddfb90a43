#pragma once

#include <cstdint>

#include "tally/analysis/report/timeline.h"

namespace tally::detail {

// The engine's memory now, over all devices.
Timeline::Frame take_frame(std::int64_t step);

}  // namespace tally::detail
