// A run as the page's scripts read it. In the same form it can cross from one process to another.
#pragma once

#include <nlohmann/json.hpp>

#include "tally/analysis/report/page.h"

namespace tally::detail {

// The keys are the fields' names. A frame's `map` is an index into the run's `maps`, since most frames repeat the last.
void to_json(nlohmann::json& json, const PageRun& run);
void from_json(const nlohmann::json& json, PageRun& run);

}  // namespace tally::detail
