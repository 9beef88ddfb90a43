// The verdict on a snapshot, in words.
#pragma once

#include <span>
#include <string>

#include "tally/analysis/report/rows.h"
#include "tally/analysis/snapshot/verdict.h"

namespace tally::detail::snapshots {

// What `tally snapshot` prints: for each device, its headline and its rows.
std::string verdict_text(std::span<const Verdict> verdicts);

// "GROWS by 1.53 MiB a step, and ran out of memory"
std::string headline_of(const Verdict& verdict);

TextRows rows_of(const Verdict& verdict);  // all but those of the peak

}  // namespace tally::detail::snapshots
