// A peak in words, for the watcher, the engine and snapshots alike.
#pragma once

#include <span>

#include "tally/analysis/peak/peak.h"
#include "tally/analysis/report/rows.h"

namespace tally::detail {

inline constexpr std::array<const char*, role_count> role_names = {"parameters", "gradients", "optimizer state",
                                                                   "saved for backward", "other tensors"};

// "train.py:57    loss = model(x)", or why there is no such line.
std::string place_of(const Origin& origin);
std::string advice_in_words(const PeakAdvice& advice, bool is_pytorch);
// "out of memory in step 15, asking for 128 MiB. The step itself needs too much. Nothing leaks."
// `growth` is what the headline would be otherwise.
std::string headline_of(const Shortage& shortage, Blame blame, GrowthVerdict verdict, const std::string& growth);

enum class Detail : std::uint8_t { total, few_lines, many_lines };
TextRows rows_of_highest(const Peaks& peaks, Detail detail);
TextRows rows_of_shortage(const Peaks& peaks);

}  // namespace tally::detail
