// Finds the objects that have just become survivors, for the census.
#pragma once

#include "tally/analysis/growth/survivor.h"
#include "tally/engine/core/registry.h"

namespace tally::detail {

// An object as the census sees it. A storage is not plain, since only its tensors can tell.
Survivor as_survivor(const Object& object);

// Replaces `found` by the live objects with serial numbers after `after` and up to `last`, oldest first.
void find_survivors(std::uint64_t after, std::uint64_t last, Vector<Survivor>& found);

}  // namespace tally::detail
