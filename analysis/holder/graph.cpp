#include "tally/analysis/holder/graph.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <numeric>
#include <unordered_map>
#include <unordered_set>

#include "tally/engine/autograd/node.h"

namespace tally::detail {
namespace {

using Id = OwnershipGraph::Id;

struct ListedEdge {
  Id from;
  std::uint64_t target;
  const char* label;
  std::uintptr_t address;
};

// The stretches of memory that belong to hooks and to users' objects. A handle inside one is that object's edge.
class Territories {
 public:
  explicit Territories(const std::vector<OwnershipGraph::Vertex>& vertices) {
    for (const OwnershipGraph::Vertex& vertex : vertices) {
      if (vertex.kind != ObjectKind::node) objects_.insert(reinterpret_cast<std::uintptr_t>(vertex.object.get()));
    }
  }

  void add(const Object& object, Id id) {
    const auto* start = static_cast<const char*>(dynamic_cast<const void*>(&object));
    const std::size_t size = Registry::size_of(object);
    const auto address = reinterpret_cast<std::uintptr_t>(start);
    ends_[address] = {address + size, id};
    // A member vector is three pointers in order: its begin, its end and the end of its capacity.
    constexpr std::size_t word = sizeof(std::uintptr_t), most_scanned = 4096, most_spanned = 1 << 20;
    for (std::size_t at = sizeof(Object); at + 3 * word <= std::min(size, most_scanned); at += word) {
      std::array<std::uintptr_t, 3> p;
      std::memcpy(p.data(), start + at, sizeof(p));
      if (p[0] < p[1] && !objects_.contains(p[0]) && !objects_.contains(p[1]) && p[1] <= p[2] &&
          p[2] - p[0] <= std::min(most_spanned, 4 * (p[1] - p[0]) + 64)) {
        ends_.insert({p[0], {p[1], id}});
      }
    }
  }

  Id owner_of(std::uintptr_t address) const {
    auto after = ends_.upper_bound(address);
    if (after == ends_.begin()) return OwnershipGraph::nobody;
    const auto [end, id] = (--after)->second;
    return address < end ? id : OwnershipGraph::nobody;
  }

 private:
  std::map<std::uintptr_t, std::pair<std::uintptr_t, Id>> ends_;
  std::unordered_set<std::uintptr_t> objects_;  // three Refs in a row are no vector
};

OwnershipGraph::Vertex vertex_of(Object& object) {
  const ObjectKind kind = object.kind();
  const std::size_t bytes = kind == ObjectKind::storage ? static_cast<const Storage&>(object).owned_bytes() : 0;
  return {std::unique_ptr<Object, OwnershipGraph::Unpin>(&object),
          object.serial(),
          kind,
          kind == ObjectKind::node && !static_cast<const Node&>(object).is_leaf(),
          static_cast<std::int64_t>(bytes),
          static_cast<std::int64_t>(Registry::size_of(object)),
          object.use_count() - 1};
}

}  // namespace

OwnershipGraph::OwnershipGraph(const Trace& trace) {
  struct Lister final : EdgeVisitor {
    void operator()(const Handle& ref, const char* label) override {
      if (const Object* to = ref.object())
        edges.push_back({from, to->serial(), label, reinterpret_cast<std::uintptr_t>(&ref)});
    }
    Id from = 0;
    std::vector<ListedEdge> edges;
  } lister;
  Registry::for_each([&](const Object& listed) {
    auto& object = const_cast<Object&>(listed);
    if (!Registry::try_share(object)) return true;
    lister.from = size();
    vertices_.push_back(vertex_of(object));
    if (object.kind() != ObjectKind::user) object.list_edges(lister);
    return true;
  });
  const auto listed_by_engine = std::ssize(lister.edges);

  Territories territories(vertices_);
  for (Id id = 0; id < size(); ++id) {
    const Vertex& vertex = vertices_[id];
    lister.from = id;
    if (vertex.kind == ObjectKind::user) vertex.object->list_edges(lister);  // the user's code, so outside the lock
    if (vertex.kind == ObjectKind::user || vertex.kind == ObjectKind::hook) territories.add(*vertex.object, id);
  }
  std::inplace_merge(lister.edges.begin(), lister.edges.begin() + listed_by_engine, lister.edges.end(),
                     [](const ListedEdge& a, const ListedEdge& b) { return a.from < b.from; });

  std::unordered_map<std::uintptr_t, const Trace::Store*> unlisted;
  for (const Trace::Store& store : trace.stores) unlisted[store.address] = &store;
  for (const ListedEdge& edge : lister.edges) {
    Link link = {edge.from, find(edge.target), edge.label};
    if (const auto store = unlisted.extract(edge.address)) {
      link.site = store.mapped()->site;
      link.order = store.mapped()->order;
      link.made_at = store.mapped()->made_at;
      link.moved_from = store.mapped()->moved_from;
    }
    if (link.to != nobody) links_.push_back(link);
  }
  const auto listed = std::ssize(links_);
  for (const auto& [address, store] : unlisted) {
    const Id around = territories.owner_of(address);
    const Link link = {around != nobody ? around : find(store->hook),
                       find(store->target),
                       "member",
                       store->site,
                       store->order,
                       store->made_at,
                       store->moved_from};
    if (link.to != nobody) links_.push_back(link);
  }
  const auto by_owner = [](const Link& a, const Link& b) { return a.from < b.from; };
  std::sort(links_.begin() + listed, links_.end(), [](const Link& a, const Link& b) {
    return std::tie(a.from, a.to, a.order) < std::tie(b.from, b.to, b.order);
  });
  std::inplace_merge(links_.begin(), links_.begin() + listed, links_.end(), by_owner);

  first_link_.assign(size() + 1, 0);
  for (const Link& link : links_) {
    ++(link.from == nobody ? vertices_[link.to].from_roots : vertices_[link.to].from_objects);
    if (link.from != nobody) ++first_link_[link.from + 1];
  }
  std::partial_sum(first_link_.begin(), first_link_.end(), first_link_.begin());
}

Id OwnershipGraph::find(std::uint64_t serial) const {
  const auto at =
      std::partition_point(vertices_.begin(), vertices_.end(), [&](const Vertex& v) { return v.serial > serial; });
  return at != vertices_.end() && at->serial == serial ? static_cast<Id>(at - vertices_.begin()) : nobody;
}

std::vector<Id> OwnershipGraph::roots() const {
  std::vector<Id> found;
  for (Id id = 0; id < size(); ++id) {
    if (vertices_[id].is_root()) found.push_back(id);
  }
  return found;
}

std::vector<Id> OwnershipGraph::search(const std::vector<Id>& starts, std::vector<Id>& came_from) const {
  came_from.assign(size(), nobody);
  std::vector<Id> found;
  const auto visit = [&](Id id, Id from) {
    if (came_from[id] != nobody) return;
    came_from[id] = from;
    found.push_back(id);
  };
  for (const Id start : starts) visit(start, start);
  for (std::size_t next = 0; next < found.size();) {
    for (const Link& link : links_from(found[next++])) visit(link.to, link.from);
  }
  return found;
}

std::vector<Id> OwnershipGraph::reach(const std::vector<Id>& starts) const {
  std::vector<Id> came_from;
  return search(starts, came_from);
}

std::vector<Id> OwnershipGraph::path(const std::vector<Id>& starts, Id goal) const {
  std::vector<Id> came_from;
  search(starts, came_from);
  if (came_from[goal] == nobody) return {};
  std::vector<Id> steps = {goal};
  while (came_from[steps.back()] != steps.back()) steps.push_back(came_from[steps.back()]);
  std::reverse(steps.begin(), steps.end());
  return steps;
}

std::vector<Id> OwnershipGraph::freed_without(const std::vector<Id>& dropped,
                                              const std::function<bool(const Link&)>& is_cut) const {
  std::vector<int> lost(size());
  std::vector<Id> freed;
  const auto drop = [&](Id id) {
    if (++lost[id] == vertices_[id].count) freed.push_back(id);
  };
  for (const Id id : dropped) drop(id);
  for (const Link& link : links_) {
    if (is_cut && is_cut(link)) drop(link.to);
  }
  for (std::size_t next = 0; next < freed.size();) {
    for (const Link& link : links_from(freed[next++])) {
      if (!is_cut || !is_cut(link)) drop(link.to);
    }
  }
  return freed;
}

// The path-based algorithm of Gabow.
std::vector<Id> OwnershipGraph::components(const std::vector<Id>& starts) const {
  std::vector<Id> component(size(), nobody), entered(size(), nobody), unassigned, heads;
  std::vector<std::pair<Id, std::size_t>> calls;  // a vertex, and its next link
  Id clock = 0;
  const auto enter = [&](Id id) {
    entered[id] = clock++;
    unassigned.push_back(id);
    heads.push_back(id);
    calls.emplace_back(id, 0);
  };
  for (const Id start : starts) {
    if (entered[start] == nobody) enter(start);
    while (!calls.empty()) {
      const Id id = calls.back().first;
      if (const std::size_t next = calls.back().second++; next < links_from(id).size()) {
        const Id to = links_from(id)[next].to;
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
