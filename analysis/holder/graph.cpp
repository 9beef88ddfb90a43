#include "tally/analysis/holder/graph.h"

#include <algorithm>
#include <numeric>

namespace tally::detail {

OwnershipGraph::OwnershipGraph(std::vector<Vertex> vertices, std::vector<Link> links, std::vector<std::string> labels)
    : vertices_(std::move(vertices)),
      links_(std::move(links)),
      labels_(std::move(labels)),
      incoming_(size()),
      first_link_(size() + 1) {
  // A collector lists nearly all links in order already.
  const auto by_owner = [](const Link& a, const Link& b) { return a.from < b.from; };
  const auto rest = std::is_sorted_until(links_.begin(), links_.end(), by_owner);
  std::stable_sort(rest, links_.end(), by_owner);
  std::inplace_merge(links_.begin(), rest, links_.end(), by_owner);

  for (const Link& link : links_) {
    Incoming& incoming = incoming_[link.to];
    ++(link.from == nobody ? incoming.from_roots : incoming.from_objects);
    vertices_[link.to].count = std::max(vertices_[link.to].count, incoming.from_roots + incoming.from_objects);
    if (link.from != nobody) ++first_link_[link.from + 1];
  }
  std::partial_sum(first_link_.begin(), first_link_.end(), first_link_.begin());
}

VertexIds OwnershipGraph::roots() const {
  VertexIds found;
  for (VertexId id = 0; id < size(); ++id) {
    if (root_count(id) > 0) found.push_back(id);
  }
  return found;
}

VertexId OwnershipGraph::storage_of(VertexId tensor) const {
  const auto next = [&](VertexId id) {
    const auto link = std::ranges::find(links_from(id), VertexKind::storage,
                                        [&](const Link& each) { return vertices_[each.to].kind; });
    return link == links_from(id).end() ? nobody : link->to;
  };
  const VertexId storage = next(tensor);
  return storage != nobody && next(storage) != nobody ? next(storage) : storage;  // an alias links to the owner
}

VertexIds OwnershipGraph::search(const VertexIds& starts, VertexIds& came_from) const {
  came_from.assign(size(), nobody);
  VertexIds found;
  const auto visit = [&](VertexId id, VertexId from) {
    if (came_from[id] != nobody) return;
    came_from[id] = from;
    found.push_back(id);
  };
  for (const VertexId start : starts) visit(start, start);
  for (std::size_t next = 0; next < found.size();) {
    for (const Link& link : links_from(found[next++])) visit(link.to, link.from);
  }
  return found;
}

VertexIds OwnershipGraph::reach(const VertexIds& starts) const {
  VertexIds came_from;
  return search(starts, came_from);
}

VertexIds OwnershipGraph::path(const VertexIds& starts, VertexId goal) const {
  VertexIds came_from;
  search(starts, came_from);
  if (came_from[goal] == nobody) return {};
  VertexIds steps = {goal};
  while (came_from[steps.back()] != steps.back()) steps.push_back(came_from[steps.back()]);
  std::reverse(steps.begin(), steps.end());
  return steps;
}

VertexIds OwnershipGraph::freed_without(const VertexIds& dropped, const Links& cut) const {
  std::vector<int> lost(size());
  std::vector<bool> gone(links_.size());
  VertexIds freed;
  const auto drop = [&](VertexId id) {
    if (++lost[id] == vertices_[id].count) freed.push_back(id);
  };
  const auto remove = [&](const Link& link) {
    if (!gone[&link - links_.data()]) drop(link.to);
    gone[&link - links_.data()] = true;
  };
  for (const VertexId id : dropped) drop(id);
  for (const Link* link : cut) remove(*link);
  for (std::size_t next = 0; next < freed.size();) {
    for (const Link& link : links_from(freed[next++])) remove(link);
  }
  return freed;
}

std::vector<bool> OwnershipGraph::mask(const VertexIds& ids) const {
  std::vector<bool> marked(size());
  for (const VertexId id : ids) marked[id] = true;
  return marked;
}

// The path-based algorithm of Gabow.
VertexIds OwnershipGraph::components(const VertexIds& starts) const {
  VertexIds component(size(), nobody), entered(size(), nobody), unassigned, heads;
  std::vector<std::pair<VertexId, std::size_t>> calls;  // a vertex, and its next link
  VertexId clock = 0;
  const auto enter = [&](VertexId id) {
    entered[id] = clock++;
    unassigned.push_back(id);
    heads.push_back(id);
    calls.emplace_back(id, 0);
  };
  for (const VertexId start : starts) {
    if (entered[start] == nobody) enter(start);
    while (!calls.empty()) {
      const VertexId id = calls.back().first;
      if (const std::size_t next = calls.back().second++; next < links_from(id).size()) {
        const VertexId to = links_from(id)[next].to;
        if (entered[to] == nobody) {
          enter(to);
        } else if (component[to] == nobody) {
          while (entered[heads.back()] > entered[to]) heads.pop_back();
        }
        continue;
      }
      calls.pop_back();
      if (heads.back() != id) continue;
      heads.pop_back();
      for (; component[id] == nobody; unassigned.pop_back()) component[unassigned.back()] = id;
    }
  }
  return component;
}

}  // namespace tally::detail
