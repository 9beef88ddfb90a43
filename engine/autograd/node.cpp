#include "tally/engine/autograd/node.h"

#include <algorithm>
#include <memory>

namespace tally::detail {

namespace {

void destroy_listeners(Listeners* listeners) {
  std::destroy_at(listeners);
  Tallied<Listeners>().deallocate(listeners, 1);
}

}  // namespace

Node::~Node() {
  if (Listeners* own = listeners()) destroy_listeners(own);
}

Listeners& Node::ensure_listeners() {
  Listeners* existing = listeners();
  if (existing) return *existing;
  Listeners* fresh = std::construct_at(Tallied<Listeners>().allocate(1));
  if (listeners_.compare_exchange_strong(existing, fresh)) return *fresh;
  destroy_listeners(fresh);
  return *existing;
}

void Node::add_receiver(TensorImpl& tensor) {
  Listeners& own = ensure_listeners();
  const std::lock_guard guard(own.receivers_lock);
  if (std::count(own.receivers.begin(), own.receivers.end(), &tensor) == 0) own.receivers.push_back(&tensor);
}

bool Node::remove_receiver(TensorImpl& tensor) {
  Listeners* own = listeners();
  if (!own) return false;
  const std::lock_guard guard(own->receivers_lock);
  return std::erase(own->receivers, &tensor) > 0;
}

void Node::list_edges(EdgeVisitor& visit) const {
  for (const Edge& input : inputs) visit(input.node, "input");
  for (const Saved& value : saved) {
    visit(value.memory(), "saved");
    visit(value.edge.node, "input");
  }
  if (const Listeners* own = listeners()) own->hooks.list_edges(visit);
}

std::string Node::describe() const { return is_leaf() ? "leaf node" : std::string(name) + " node"; }

}  // namespace tally::detail
