#pragma once

#include <string>
#include <vector>

#include "tally/analysis/growth/timeline.h"
#include "tally/analysis/holder/graph.h"

namespace tally::detail {

// "tanh node, train.cpp:48, saves 212 KiB"
std::string describe_vertex(const OwnershipGraph& graph, OwnershipGraph::Id id, const Births& timeline = {});

// A line for each object on a path. Those that repeat an earlier one are folded into a last line.
std::vector<std::string> describe_path(const OwnershipGraph& graph, const std::vector<OwnershipGraph::Id>& path,
                                       const Births& timeline = {});

}  // namespace tally::detail
