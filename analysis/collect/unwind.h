// Taking a call stack in tens of nanoseconds, so that every object and store can have one.
#pragma once

#include <array>
#include <cstdint>

#include "tally/analysis/holder/source.h"

namespace tally::detail {

// Equal stacks get equal numbers, for the life of the process. 0 is no stack.
using StackId = HolderKey;

StackId capture_stack();

// Return addresses, innermost first, and then zeros. Unoptimised containers and hooks put a dozen frames between the
// user's line and the Ref.
using Addresses = std::array<std::uintptr_t, 48>;
Addresses addresses_of(StackId stack);

}  // namespace tally::detail
