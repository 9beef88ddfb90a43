// The verdict on a snapshot, in words.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tally/analysis/snapshot/verdict.h"

namespace tally::detail::snapshots {

// What `tally snapshot` prints: for each device, its headline and its rows.
std::string verdict_text(std::span<const Verdict> verdicts);

// "GROWS by 1.53 MiB a step, and ran out of memory"
std::string headline_of(const Verdict& verdict);

struct TextRow {
  std::string_view label;  // empty if it continues the row above
  std::string text;
};
std::vector<TextRow> rows_of(const Verdict& verdict);

}  // namespace tally::detail::snapshots
