// The lessons of docs/lessons.md, which is their only source.
#pragma once

#include <string>
#include <string_view>

#include "tally/analysis/holder/finding.h"

namespace tally::detail {

// The Markdown under the heading `## name`. Throws if there is none.
std::string_view lesson_text(std::string_view name);
// Its first line.
std::string lesson_summary(std::string_view name);
// The name of the plainest lesson with this cause.
const char* lesson_for(Cause cause);

}  // namespace tally::detail
