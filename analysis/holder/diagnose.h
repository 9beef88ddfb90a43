// From a trace to findings. docs/growth.md gives the rules in words.
#pragma once

#include <cstdint>
#include <vector>

#include "tally/analysis/collect/tracer.h"
#include "tally/analysis/growth/timeline.h"
#include "tally/analysis/holder/finding.h"

namespace tally::detail {

// Who holds the objects that have piled up since tracing began, after step `traced_from`.
std::vector<Finding> diagnose_objects(const Trace& trace, const Births& timeline, std::int64_t traced_from);

// Under which operations the heap grew. It rose by `weighed` while they were weighed, and by `total` in all.
std::vector<Finding> diagnose_heap(const Trace& trace, std::int64_t weighed, std::int64_t total);

}  // namespace tally::detail
