// Phrases that the text report and the page share.
#pragma once

#include <span>
#include <string>

#include "tally/analysis/report/report.h"

namespace tally::detail {

const Peaks& peaks_of(const GrowthReport& report);
std::string headline_of(const GrowthReport& report);
std::string verdict_of(const GrowthReport& report);  // "GROWS: history", "flat" or "not judged"
std::string meaning_of(const Finding& finding);
const char* place_word(const Finding& finding);   // "held at", "closed at", "perhaps at" and so on
std::string to_string(const NativeFrame& frame);  // "plan in libwork.so", or "libwork.so+0x11a2"
std::string height_of(const GraphRamp& ramp);
std::string what_it_frees(const Finding& finding);
bool is_the_same_leak(const Finding& a, const Finding& b);  // by its line, or else by its holder
// A leak that several processes have is shown once.
std::vector<Finding> folded(std::span<const Finding> findings);

}  // namespace tally::detail
