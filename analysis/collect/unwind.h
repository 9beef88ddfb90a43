// Taking a call stack in tens of nanoseconds, so that every object and store can have one.
#pragma once

#include "tally/analysis/holder/source.h"
#include "tally/analysis/process/native_stack.h"

namespace tally::detail {

// Equal stacks get equal numbers, for the life of the process. 0 is no stack.
using StackId = HolderKey;

StackId capture_stack();

Addresses addresses_of(StackId stack);

}  // namespace tally::detail
