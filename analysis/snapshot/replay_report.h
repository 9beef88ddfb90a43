// The part of a snapshot's verdict that comes from replaying it, in words and as JSON.
#pragma once

#include <vector>

#include <nlohmann/json_fwd.hpp>

#include "tally/analysis/snapshot/verdict_text.h"

namespace tally::detail::snapshots {

// None unless a replay was asked for.
void add_replay(std::vector<TextRow>& rows, const Verdict& verdict);

nlohmann::ordered_json replay_json(const Verdict& verdict);

}  // namespace tally::detail::snapshots
