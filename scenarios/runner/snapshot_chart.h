#pragma once

#include <nlohmann/json.hpp>

#include "tally/analysis/snapshot/analysis.h"

namespace scenarios::snapshot_command {

using namespace tally::detail::snapshots;

// The charts and maps of a run on the HTML page: live bytes by allocating line, and the segments, at some 50 events.
nlohmann::json chart_of(const DeviceHistory& device, const Sites& sites, const Usage& usage, const Growth& growth);

}  // namespace scenarios::snapshot_command
