// The verdict on a snapshot, as `tally snapshot --json` prints it. docs/snapshots.md lists the keys.
#pragma once

#include <span>
#include <string>

#include "tally/analysis/snapshot/verdict.h"

namespace tally::detail::snapshots {

// One object: the sums, and each device's figures. The options decide its keys, even if there is no device.
std::string verdict_json(std::span<const Verdict> verdicts, const VerdictOptions& options);

}  // namespace tally::detail::snapshots
