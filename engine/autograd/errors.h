// Explaining why a node cannot have the tensors that it saved.
#pragma once

#include "tally/engine/autograd/node.h"

namespace tally::detail {

// The usual cause: the first edge that a pass meets from a new node into a graph that an earlier backward ran.
struct CarriedOver {
  Edge edge;
  const char* used_by = nullptr;

  void note(const Node& node, const Edge& input) {
    const std::uint64_t ran_at = input.node->ran_at.load(std::memory_order_relaxed);
    if (ran_at == 0 || ran_at >= node.serial() || edge.node) return;
    edge = input;
    used_by = node.name;
  }
};

[[noreturn]] void fail_second_backward(const char* operation, const Node& node, const CarriedOver& carried);
[[noreturn]] void fail_modified_in_place(const Node& node, const Saved& saved, const CarriedOver& carried);

}  // namespace tally::detail
