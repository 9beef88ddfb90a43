#include "graphs.h"

#include <algorithm>

namespace tally::python {
namespace {

// PyTorch frees a chain of nodes that Python has touched by recursion, and 50,000 of them overflow the stack. So no
// walk goes deeper than this, and only so many walks may get that far.
constexpr std::int64_t deepest = 8000;

enum NodeField : std::uint8_t { number_of_node, inputs_of_node, saved_by_node, context_of_node };

}  // namespace

Graphs::Graphs(Host& host, Scratch& scratch, Paths& paths, GraphMemory& memory, bool reads_leaves)
    : host_(host),
      scratch_(scratch),
      paths_(paths),
      memory_(memory),
      reads_leaves_(reads_leaves),
      nodes_(&scratch.pool),
      ids_(&scratch.pool),
      by_number_(&scratch.pool) {}

std::pair<Graphs::NodeId, bool> Graphs::enter(nb::handle node) {
  if (const auto known = ids_.find(node.ptr()); known != ids_.end()) return {known->second, false};
  const auto id = static_cast<NodeId>(nodes_.size());
  const nb::object facts = host_.reader.attr("read_node")(node, reads_leaves_);
  const auto number = nb::cast<std::int64_t>(facts[int{number_of_node}]);
  nodes_.push_back({nb::borrow(node), facts, number, 0, std::pmr::vector<NodeId>(&scratch_.pool)});
  by_number_[number] = ids_[node.ptr()] = id;
  return {id, true};
}

// Depth first, so that the length of the longest chain is known all the way. Empty if that is too long.
std::optional<Graphs::NodeId> Graphs::read_from(nb::handle node) {
  const auto [top, is_new] = enter(node);
  NodeIds way(is_new ? 1 : 0, top);
  while (!way.empty()) {
    Node& last = nodes_[way.back()];
    if (!last.inputs.empty()) last.height = std::max(last.height, nodes_[last.inputs.back()].height + 1);
    if (std::ssize(way) + last.height > deepest) {
      for (const NodeId each : way) nodes_[each].height = deepest;
      break;
    }
    const nb::object inputs = last.facts[int{inputs_of_node}];
    if (last.inputs.size() == nb::len(inputs)) {
      way.pop_back();
      continue;
    }
    const auto [next, is_unread] = enter(nb::object(inputs[last.inputs.size()]));
    last.inputs.push_back(next);
    if (is_unread) way.push_back(next);
  }
  return nodes_[top].height < deepest ? std::optional(top) : std::nullopt;
}

Graphs::NodeIds Graphs::tops_of(PathId path, const std::vector<nb::object>& tensors) {
  bool& is_capped = memory_.paths[paths_[path].key].is_capped;
  NodeIds tops;
  for (const nb::object& tensor : tensors) {
    if (is_capped |= memory_.capped_walks >= GraphMemory::most_capped_walks; is_capped) return {};
    const nb::object node = host_.is_tensor(tensor) ? host_.reader.attr("node_of")(tensor) : tensor;
    if (node.is_none()) continue;
    const std::size_t known = nodes_.size();
    if (const auto top = read_from(node)) {
      tops.push_back(*top);
    } else {
      is_capped = true;
      memory_.capped_walks += !std::exchange(met_the_cap_, true) || nodes_.size() - known >= deepest / 2;
    }
  }
  return tops;
}

Graphs::NodeIds Graphs::formerly_held_by(PathId path) {
  NodeIds alive;
  for (const std::int64_t number : memory_.paths[paths_[path].key].tops) {
    if (const auto node = by_number_.find(number); node != by_number_.end()) alive.push_back(node->second);
  }
  return alive;
}

template <class Enter>
void Graphs::search(NodeIds waiting, const Enter& enter) {
  ++searches_;
  while (!waiting.empty()) {
    Node& node = nodes_[waiting.back()];
    waiting.pop_back();
    if (std::exchange(node.search, searches_) != searches_ && enter(node))
      waiting.insert(waiting.end(), node.inputs.begin(), node.inputs.end());
  }
}

// `loss`, `out` and `state` may all reach step 1. A carrier is one that leads back to a node that it held before. It
// comes before any carrier that is only computed from it, and of two on one chain, the one that was defined first is
// the one that the loop feeds back.
std::vector<PathId> Graphs::in_order_of_blame(const std::map<PathId, NodeIds>& tops) {
  std::map<PathId, NodeIds> former;
  for (const auto& [path, own] : tops) former[path] = formerly_held_by(path);
  const auto was_met = [&](NodeId id) { return nodes_[id].search == searches_; };
  std::vector<std::pair<std::size_t, PathId>> ranked;
  for (const auto& [path, own] : tops) {
    NodeIds left = former[path];
    std::erase_if(left, [&mine = own](NodeId id) { return std::ranges::count(mine, id) > 0; });
    bool& is_carrier = memory_.paths[paths_[path].key].is_carrier;
    if (is_carrier || !left.empty()) search(own, [](Node&) { return true; });
    is_carrier = is_carrier || std::ranges::any_of(left, was_met);
    const auto is_behind = [&](const auto& other) { return std::ranges::any_of(other.second, was_met); };
    ranked.emplace_back(is_carrier ? std::ranges::count_if(former, is_behind) : tops.size() + 1, path);
  }
  std::ranges::sort(ranked);
  std::vector<PathId> order;
  order.reserve(ranked.size());
  for (const auto& each : ranked) order.push_back(each.second);
  return order;
}

void Graphs::walk(const Visit& visit) {
  std::map<PathId, NodeIds> tops;
  for (const auto& [path, tensors] : std::exchange(waiting_, {})) tops[path] = tops_of(path, tensors);
  for (const PathId path : in_order_of_blame(tops)) {
    tops_[path].insert(tops_[path].end(), tops[path].begin(), tops[path].end());
    search(tops[path], [&](Node& node) {
      if (!node.facts.is_valid()) return false;
      const nb::object facts = std::move(node.facts);
      visit(path, nb::object(facts[int{saved_by_node}]), nb::object(facts[int{context_of_node}]));
      return true;
    });
  }
}

void Graphs::watch_for_backward(PathId path) {
  GraphMemory::OfPath& known = memory_.paths[paths_[path].key];
  if (*known.was_used || (known.hooked >= 0 && by_number_.contains(known.hooked)) || tops_[path].empty()) return;
  const Node& oldest = nodes_[std::ranges::min(tops_[path], {}, [&](NodeId id) { return nodes_[id].number; })];
  known.hooked = oldest.number;
  oldest.object.attr("register_prehook")(
      nb::cpp_function([used = known.was_used](nb::handle /*gradients*/) { *used = true; }));
}

void Graphs::let_go(AddressSet& visited) {
  for (Node& node : nodes_) {
    visited.insert(node.object.ptr());
    node.facts.reset();
  }
}

void Graphs::remember() {
  constexpr std::size_t most_carried = 256;  // a path with more tensors is a container, and no running state
  for (const auto& [path, tops] : tops_) {
    GraphMemory::OfPath& known = memory_.paths[paths_[path].key];
    if (tops.empty()) continue;
    const auto own = [&](NodeId id) { return nodes_[id].number; };
    const std::int64_t newest = std::exchange(known.newest, own(std::ranges::max(tops, {}, own)));
    if (newest >= 0 && !by_number_.contains(newest)) paths_[path].tally.renewed = paths_[path].tally.histories;
    std::vector<std::int64_t>& numbers = known.tops;
    numbers.clear();
    for (std::size_t i = 0; i < tops.size() && tops.size() <= most_carried; ++i)
      numbers.push_back(nodes_[tops[i]].number);
  }
}

}  // namespace tally::python
