// Turning a call stack into the user's source lines, which is slow, and so is only done for a report.
#pragma once

#include <span>
#include <vector>

#include "tally/analysis/collect/unwind.h"

namespace tally::detail {

// The innermost three frames that are the user's own. Empty without debug information.
const std::vector<SourceLine>& user_lines(StackId stack);

SourceTable sources_of(std::span<const StackId> stacks);

// A stack under which the heap grows.
struct NamedStack {
  std::vector<SourceLine> lines;  // as above, but through libraries that have no debug information
  std::vector<NativeFrame> frames;
  std::string whole;
};
std::vector<NamedStack> names_of(std::span<const Addresses> stacks);

}  // namespace tally::detail
