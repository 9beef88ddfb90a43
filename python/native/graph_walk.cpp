// The autograd graphs behind a heap's tensors.
#include <algorithm>

#include "heap_walk.h"

namespace tally::python {
namespace {

// PyTorch frees a chain of nodes that Python has touched by recursion, and 50,000 of them overflow the stack. So no
// walk goes deeper than this, and only so many walks may get that far.
constexpr std::int64_t deepest = 8000;

class GraphWalk {
 public:
  GraphWalk(Host& host, Heap& heap, std::int64_t step, bool thorough)
      : heap_(heap), read_node_(host.reader.attr("read_node")), step_(step), thorough_(thorough) {}

  // Depth first, so that the length of the longest chain is known all the way. Returns false if that is too long.
  bool from(VertexId tensor, nb::handle node) {
    std::vector<Visit> path;
    enter(tensor, node, path);
    while (!path.empty()) {
      Visit& visit = path.back();
      if (std::ssize(path) + heights_[visit.id] > deepest) {
        for (const Visit& each : path) heights_[each.id] = deepest;
        return false;
      }
      if (visit.next < nb::len(visit.inputs)) {
        enter(visit.id, nb::object(visit.inputs[visit.next++]), path);
      } else {
        const VertexId done = visit.id;
        path.pop_back();
        if (!path.empty()) heights_[path.back().id] = std::max(heights_[path.back().id], heights_[done] + 1);
      }
    }
    return heights_[heap_.ids.at(node.ptr())] < deepest;
  }

 private:
  struct Visit {
    VertexId id;
    nb::object inputs;
    std::size_t next = 0;
  };

  void enter(VertexId from, nb::handle node, std::vector<Visit>& path) {
    const auto [entry, added] = heap_.ids.try_emplace(node.ptr());
    const VertexId id = added ? entry->second =
                                    builder_.add(nb::borrow(node), VertexKind::node, from, heap_.found[from].slot)
                              : entry->second;
    heap_.links.push_back({.from = from, .to = id});
    const auto [height, is_new] = heights_.try_emplace(id, 0);
    if (!is_new) {
      if (!path.empty()) heights_[from] = std::max(heights_[from], height->second + 1);
      return;
    }
    ++heap_.nodes;
    const nb::object facts = read_node_(node, step_, thorough_);
    heap_.vertices[id].kind = VertexKind::node;  // the script may have held the node itself
    heap_.vertices[id].born = nb::cast<std::int64_t>(facts[0]);
    for (const nb::handle slot : nb::object(facts[1])) heap_.found[id].carried_by.push_back(nb::cast<SlotId>(slot));
    for (const nb::handle saved : nb::object(facts[3])) {
      heap_.parts.saved_for_backward +=
          builder_.link_storage(id, nb::cast<std::uint64_t>(saved[0]), nb::cast<std::int64_t>(saved[1]), true);
    }
    path.push_back({id, facts[2]});
  }

  Heap& heap_;
  HeapBuilder builder_ = {heap_};
  nb::object read_node_;
  std::int64_t step_;
  bool thorough_;
  std::unordered_map<VertexId, std::int64_t> heights_;
};

// The slots that refer to each of these tensors, or to a container that does.
std::unordered_map<VertexId, std::vector<SlotId>> slots_of_histories(const Heap& heap) {
  std::unordered_map<VertexId, std::vector<SlotId>> slots;
  for (const VertexId tensor : heap.histories) slots[tensor];
  for (const detail::Link& link : heap.links) {
    if (const auto tensor = slots.find(link.to); tensor != slots.end()) tensor->second.push_back(link.holder);
  }
  return slots;
}

void count_old_nodes(const Heap& heap, std::size_t first_link, const std::unordered_map<SlotId, VertexIds>& tops,
                     Slots& slots, std::int64_t step) {
  std::unordered_map<VertexId, VertexIds> inputs;
  for (std::size_t i = first_link; i < heap.links.size(); ++i) {
    if (heap.vertices[heap.links[i].to].kind == VertexKind::node)
      inputs[heap.links[i].from].push_back(heap.links[i].to);
  }
  std::vector<SlotId> seen_by(heap.found.size(), no_slot);
  for (auto [slot, waiting] : tops) {
    while (!waiting.empty()) {
      const VertexId id = waiting.back();
      waiting.pop_back();
      if (std::exchange(seen_by[id], slot) == slot) continue;
      slots[slot].now.old_nodes += heap.vertices[id].born < step;
      if (const auto next = inputs.find(id); next != inputs.end())
        waiting.insert(waiting.end(), next->second.begin(), next->second.end());
    }
  }
}

}  // namespace

void walk_graphs(Host& host, Slots& slots, Heap& heap, std::int64_t step, bool thorough) {
  constexpr std::int64_t most_carriers = 256;  // a slot with more tensors is a container, and no running state
  if (heap.histories.empty()) return;
  const auto holders = slots_of_histories(heap);
  const std::size_t first_link = heap.links.size();
  std::unordered_map<SlotId, VertexIds> tops;
  GraphWalk walk(host, heap, step, thorough);
  bool met_the_cap = false;
  for (const VertexId tensor : heap.histories) {
    const std::vector<SlotId>& own = holders.at(tensor);
    const bool is_capped = std::ranges::any_of(own, [&](SlotId slot) { return slots[slot].is_past_the_cap; });
    if (is_capped || slots.graphs_past_the_cap >= Slots::most_past_the_cap) continue;
    const nb::object node = host.reader.attr("node_of")(heap.found[tensor].object);
    if (node.is_none()) continue;
    const std::int64_t known = heap.nodes;
    if (!walk.from(tensor, node)) {
      for (const SlotId slot : own) slots[slot].is_past_the_cap = slot != no_slot;
      slots.graphs_past_the_cap += !std::exchange(met_the_cap, true) || heap.nodes - known >= deepest / 2;
      continue;
    }
    for (const SlotId slot : own) {
      if (slot == no_slot) continue;
      tops[slot].push_back(heap.ids.at(node.ptr()));
      if (slots[slot].now.tensors <= most_carriers) host.reader.attr("mark")(node, slot);
    }
  }
  count_old_nodes(heap, first_link, tops, slots, step);
}

}  // namespace tally::python
