// The verdict on a snapshot, on the HTML page.
#pragma once

#include <span>
#include <vector>

#include "tally/analysis/report/page.h"
#include "tally/analysis/snapshot/verdict.h"

namespace tally::detail::snapshots {

// A section for each device: live bytes by allocating line and the segments, at some 50 events, above the text's rows.
std::vector<PageSection> verdict_page(std::span<const Verdict> verdicts);

}  // namespace tally::detail::snapshots
