// Call stacks: cheap to take and keep, and turned into the user's source lines only for a report.
#pragma once

#include <vector>

#include "tally/analysis/holder/source.h"

namespace tally::detail {

// Equal stacks get equal numbers, for the life of the process. 0 is no stack.
using StackId = HolderKey;

StackId capture_stack();

// The innermost three frames that are the user's own. Empty without debug information.
const std::vector<SourceLine>& user_lines(StackId stack);

// Enters those lines into the table, unless they are there.
void resolve(StackId stack, SourceTable& sources);

}  // namespace tally::detail
