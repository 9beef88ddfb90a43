// The lessons of docs/lessons.md, which is their only source.
#pragma once

#include <string>
#include <string_view>

#include "tally/analysis/holder/diagnose.h"

namespace tally::detail {

// The Markdown under the heading `## name`. Throws if there is none.
std::string_view lesson_text(std::string_view name);
// Its first line.
std::string lesson_summary(std::string_view name);
// The name of the lesson with the same symptom, or "" if there is none.
const char* lesson_for(Fix fix);

}  // namespace tally::detail
