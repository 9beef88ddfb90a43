// A peak in JSON. docs/peak.md lists the keys.
#pragma once

#include <span>

#include <nlohmann/json.hpp>

#include "tally/analysis/peak/peak.h"

namespace tally::detail {

nlohmann::ordered_json origin_json(const Origin& origin);
nlohmann::ordered_json lines_json(std::span<const PeakLine> lines);
// Sets `peak`, `peak_unmeasured`, `out_of_memory` and `failure`.
void add_peaks(nlohmann::ordered_json& json, const Peaks& peaks, Blame blame);

}  // namespace tally::detail
