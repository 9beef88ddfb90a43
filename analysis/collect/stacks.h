// Call stacks: cheap to take and keep, and turned into the user's source lines only for a report.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "tally/analysis/holder/finding.h"

namespace tally::detail {

// Equal stacks get equal numbers, for the life of the process. 0 is no stack.
using StackId = std::uint32_t;

StackId capture_stack();

// The innermost three frames that are the user's own. Empty without debug information.
const std::vector<SourceLine>& user_lines(StackId stack);

// "train.cpp:57"
std::string short_name(const SourceLine& line);

inline bool has_any(std::string_view text, std::initializer_list<std::string_view> parts) {
  return std::any_of(parts.begin(), parts.end(), [&](auto part) { return text.find(part) != text.npos; });
}

}  // namespace tally::detail
