// Paths in words.
#pragma once

#include "tally/analysis/balance/recording.h"

namespace tally::detail {

// From its root down to this path.
std::vector<const Holder*> way_to(const Recording& recording, HolderId id);

// As it would be written: `study.trials[i]["model"] in main()`.
std::string full_name(const Recording& recording, HolderId id);
// As its author would say it: `model.hidden (Net.hidden)`, or `Net.hidden` where the way to the object is long.
std::string short_name(const Recording& recording, HolderId id);

// Whether the pattern, in which `*` stands for anything, is a name of this path or of one above it.
bool is_named_by(const Recording& recording, HolderId id, const std::string& pattern);
bool matches(const std::string& pattern, const std::string& name);

}  // namespace tally::detail
