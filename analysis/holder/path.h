// Objects, and paths between them, in words.
#pragma once

#include <string>
#include <vector>

#include "tally/analysis/holder/evidence.h"

namespace tally::detail {

// "tanh node, train.cpp:48, saves 212 KiB"
std::string describe_vertex(const Evidence& evidence, VertexId id);

// A line for each object on a path. Those that repeat an earlier one are folded into a last line.
std::vector<std::string> describe_path(const Evidence& evidence, const VertexIds& path);

}  // namespace tally::detail
