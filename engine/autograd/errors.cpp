#include "tally/engine/autograd/errors.h"

#include "tally/engine/core/fail.h"

namespace tally::detail {
namespace {

// " at train.cpp:57". Lines are known only while a check or a TraceHolders is watching.
std::string place_of(const Node& node) {
  Observer* const watcher = observer();
  const std::string line = watcher ? watcher->line_of(node) : "";
  return line.empty() ? "" : " at " + line;
}

std::string advice(const Node& node, const CarriedOver& carried, const char* otherwise) {
  const std::string line =
      place_of(node).empty() ? "To see source lines here, compile with -g and create a TraceHolders before the forward"
                             : text("That {} was called{}", node.name, place_of(node));
  if (!carried.edge.node || node.ran_at == 0) return text("{}. {}", otherwise, line);
  const Signature& tensor = carried.edge.node->outputs[carried.edge.output];
  return text(
      "The likely cause is a tensor carried over from an earlier backward: the {}{} result of {}, used again by {}. "
      "detach() it where it is stored{}. retain_graph is no cure: it keeps every step's graph alive. {}",
      tensor.dtype, tensor.sizes, carried.edge.node->name, carried.used_by,
      place_of(*carried.edge.node).empty() ? "" : text(" (it was made{})", place_of(*carried.edge.node)), line);
}

}  // namespace

void fail_second_backward(const char* operation, const Node& node, const CarriedOver& carried) {
  fail(operation,
       "expected the tensors that {} saved, got none: this goes backward through it a second time, and the first "
       "freed them. {}",
       node.name, advice(node, carried, "To go through one graph twice, pass retain_graph the first time"));
}

void fail_modified_in_place(const Node& node, const Saved& saved, const CarriedOver& carried) {
  fail("backward", "expected the {}{} tensor that {} saved at version {}, got version {}: it was modified in place. {}",
       saved.dtype, saved.layout.sizes, node.name, saved.version, saved.storage->version.load(),
       advice(node, carried, "Use the out-of-place form, or write after the backward"));
}

}  // namespace tally::detail
