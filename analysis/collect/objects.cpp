#include "tally/analysis/collect/objects.h"

#include <algorithm>
#include <cstring>
#include <unordered_map>
#include <unordered_set>

#include "tally/analysis/collect/tracer.h"
#include "tally/engine/core/ledger.h"
#include "tally/engine/tensor/impl.h"

namespace tally::detail {
namespace {

// What is read after the registry's lock is held meanwhile, since other threads may let go of it. Nodes, of which there
// may be millions, are read at once, and are null here.
struct Unshare {
  void operator()(Object* object) const { Registry::unshare(*object); }
};
using HeldObjects = std::vector<std::unique_ptr<Object, Unshare>>;

// The address ranges that belong to hooks and to users' objects. A handle inside one is that object's edge.
class OwnedRanges {
 public:
  explicit OwnedRanges(const HeldObjects& objects) {
    const auto has_members = [](const auto& object) {
      return object && (object->kind() == ObjectKind::user || object->kind() == ObjectKind::hook);
    };
    if (std::ranges::none_of(objects, has_members)) return;
    for (const auto& object : objects) {
      if (object) objects_.insert(reinterpret_cast<std::uintptr_t>(object.get()));
    }
    for (VertexId id = 0; id < objects.size(); ++id) {
      if (has_members(objects[id])) add(*objects[id], id);
    }
  }

  VertexId owner_of(std::uintptr_t address) const {
    auto after = ends_.upper_bound(address);
    if (after == ends_.begin()) return nobody;
    const auto [end, id] = (--after)->second;
    return address < end ? id : nobody;
  }

 private:
  void add(const Object& object, VertexId id) {
    const auto* start = static_cast<const char*>(dynamic_cast<const void*>(&object));
    const std::size_t size = Registry::size_of(object);
    const auto address = reinterpret_cast<std::uintptr_t>(start);
    ends_[address] = {address + size, id};
    // A member vector is three pointers in order: its begin, its end and the end of its capacity. To be told from other
    // pointers, it must be about a quarter full.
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

  std::map<std::uintptr_t, std::pair<std::uintptr_t, VertexId>> ends_;
  std::unordered_set<std::uintptr_t> objects_;  // three Refs in a row are no vector
};

struct EdgeLister final : EdgeVisitor {
  struct Listed {
    VertexId from;
    std::uint64_t target;
    const char* role;
    std::uintptr_t address;
  };
  void operator()(const Handle& ref, const char* role) override {
    if (const Object* to = ref.object())
      edges.push_back({from, to->serial(), role, reinterpret_cast<std::uintptr_t>(&ref)});
  }
  VertexId from = 0;
  std::vector<Listed> edges;
};

Vertex vertex_of(const Object& object) {
  Vertex vertex = {.host_bytes = static_cast<std::int64_t>(Registry::size_of(object)),
                   .count = object.use_count(),
                   .site = blamed_site(object)};
  switch (object.kind()) {
    case ObjectKind::tensor: {
      const auto& tensor = static_cast<const TensorImpl&>(object);
      vertex.kind = VertexKind::tensor;
      vertex.viewed_bytes = product(tensor.layout.sizes) * static_cast<std::int64_t>(element_size(tensor.dtype));
      break;
    }
    case ObjectKind::storage:
      vertex.kind = VertexKind::storage;
      vertex.tensor_bytes = static_cast<std::int64_t>(static_cast<const Storage&>(object).owned_bytes());
      break;
    case ObjectKind::node: {
      const auto& node = static_cast<const Node&>(object);
      vertex.kind = node.is_leaf() ? VertexKind::leaf : VertexKind::node;
      vertex.site = birthplace(node);
      vertex.ran = node.ran_at.load(std::memory_order_relaxed) != 0;
      vertex.ran_later = has_flag(&node, Flag::ran_later);
      break;
    }
    case ObjectKind::hook: vertex.kind = VertexKind::hook; [[fallthrough]];
    case ObjectKind::user: vertex.site = vertex.site ? vertex.site : birthplace(object); break;
  }
  return vertex;
}

// Gives each vertex its step and family. Both lists are in order of birth, so one pass does it.
void date(std::span<Vertex> vertices, std::span<const std::uint64_t> serials, const HeldObjects& objects,
          const Births& births) {
  const Census& census = *births.census;
  auto member = census.members().rbegin();
  for (std::size_t id = 0; id < vertices.size() && serials[id] > census.last_old_id(); ++id) {
    while (member != census.members().rend() && member->id > serials[id]) ++member;
    if (member != census.members().rend() && member->id == serials[id]) {
      vertices[id].born = member->born;
      vertices[id].family = member->family;
    } else {
      const auto later_ends = births.step_ends.end() - std::ranges::lower_bound(births.step_ends, serials[id]);
      vertices[id].born = census.steps() + 1 - later_ends;
    }
    if (!has_flag(objects[id].get(), Flag::has_lineage)) continue;
    const std::optional<StackId> site = swelling_family_of(static_cast<const Storage&>(*objects[id]));
    vertices[id].swells = site.has_value();
    if (site) vertices[id].family = census.swelling_at(*site).value_or(no_family);
  }
}

// Whether a backward ran this tensor's node after the store.
bool feeds_backward(const Object& object, const Store& store) {
  const Node* node =
      object.kind() == ObjectKind::tensor ? static_cast<const TensorImpl&>(object).edge.node.get() : nullptr;
  return node && node->ran_at.load(std::memory_order_relaxed) >= store.newest;
}

// The edges that objects list, and then every other traced handle: a member of the object that it lies in, or a root.
std::vector<Link> links_of(const EdgeLister& lister, std::span<const Store> stores, const LiveObjects& live,
                           const HeldObjects& objects) {
  std::vector<Link> links;
  links.reserve(lister.edges.size() + stores.size());
  const auto add = [&](VertexId from, VertexId to, const char* role, const Store* store) {
    if (to == nobody) return;
    links.push_back(store && objects[to] ? Link{from, to, role, store->site, store->made_at, store->moved_from,
                                                store->order, feeds_backward(*objects[to], *store)}
                                         : Link{from, to, role});
  };
  std::unordered_map<std::uintptr_t, const Store*> unlisted(stores.size());
  for (const Store& store : stores) unlisted[store.address] = &store;
  for (const EdgeLister::Listed& edge : lister.edges) {
    const VertexId to = live.find(edge.target, edge.from);
    const auto store = to != nobody && has_flag(objects[to].get(), Flag::has_records) ? unlisted.extract(edge.address)
                                                                                      : decltype(unlisted)::node_type();
    add(edge.from, to, edge.role, store ? store.mapped() : nullptr);
  }
  const auto listed = std::ssize(links);
  const OwnedRanges ranges(objects);
  for (const auto& [address, store] : unlisted) {
    const VertexId around = ranges.owner_of(address);
    add(around != nobody || !store->hook ? around : live.find(store->hook), live.find(store->target), "member", store);
  }
  std::sort(links.begin() + listed, links.end(), [](const Link& a, const Link& b) {
    return std::tie(a.from, a.to, a.order) < std::tie(b.from, b.to, b.order);
  });
  return links;
}

void mark_hidden_captures(std::span<Vertex> vertices, std::span<const Link> links, const HeldObjects& objects) {
  std::unordered_map<VertexId, std::size_t> seen_bytes;
  for (const Link& link : links) {
    if (link.from != nobody && vertices[link.from].kind == VertexKind::hook) seen_bytes[link.from] += sizeof(Handle);
  }
  for (VertexId id = 0; id < vertices.size(); ++id) {
    if (vertices[id].kind == VertexKind::hook)
      vertices[id].hides_captures = static_cast<const Callback&>(*objects[id]).owning_bytes() > seen_bytes[id];
  }
}

// Numbers the objects' descriptions. Most objects of a large graph are nodes, whose name is enough.
class Labels {
 public:
  std::uint32_t of(const Object& object) {
    if (object.kind() != ObjectKind::node) return number(object.describe());
    const auto [entry, added] = nodes_.try_emplace(static_cast<const Node&>(object).name);
    return added ? entry->second = number(object.describe()) : entry->second;
  }
  std::vector<std::string> all;

 private:
  std::uint32_t number(std::string label) {
    const auto [entry, added] = numbers_.try_emplace(std::move(label), all.size());
    if (added) all.push_back(entry->first);
    return entry->second;
  }
  std::unordered_map<std::string, std::uint32_t> numbers_;
  std::unordered_map<const char*, std::uint32_t> nodes_;
};

}  // namespace

VertexId LiveObjects::find(std::uint64_t serial, VertexId near) const {
  // Most links lead to an object that is only a little older than their owner.
  constexpr std::size_t close = 16;
  std::span<const std::uint64_t> range = serials;
  if (near + close < serials.size() && serials[near] >= serial && serial > serials[near + close])
    range = range.subspan(near, close);
  const auto at = std::ranges::lower_bound(range, serial, std::greater());
  return at != range.end() && *at == serial ? static_cast<VertexId>(&*at - serials.data()) : nobody;
}

LiveObjects collect_objects(const Births& births) {
  const std::vector<Store> stores = traced_stores();
  LiveObjects live;
  Evidence& evidence = live.evidence;
  HeldObjects objects;
  std::vector<Vertex> vertices;
  EdgeLister lister;
  const auto expected = static_cast<std::size_t>(ledger().objects());
  objects.reserve(expected);
  vertices.reserve(expected);
  live.serials.reserve(expected);
  lister.edges.reserve(2 * expected);
  Labels labels;
  Registry::for_each([&](const Object& object) {
    const Vertex vertex = vertex_of(object);
    const bool is_node = object.kind() == ObjectKind::node;
    auto* held = is_node ? nullptr : const_cast<Object*>(&object);
    if (vertex.count == 0 || (held && !Registry::try_share(*held))) return true;
    lister.from = static_cast<VertexId>(objects.size());
    objects.emplace_back(held);
    vertices.push_back(vertex);
    live.serials.push_back(object.serial());
    if (is_node) vertices.back().label = labels.of(object);
    if (object.kind() != ObjectKind::user) object.list_edges(lister);
    if (is_node ? blamed_site(object) != 0 : has_flag(&object, Flag::has_lineage))
      evidence.carries.push_back({blamed_site(object), lister.from});
    return true;
  });

  // These may run the user's code, so they come after the registry's lock.
  for (VertexId id = 0; id < objects.size(); ++id) {
    if (!objects[id]) continue;
    lister.from = id;
    if (objects[id]->kind() == ObjectKind::user) objects[id]->list_edges(lister);
    vertices[id].label = labels.of(*objects[id]);
  }
  if (births.census) {
    date(vertices, live.serials, objects, births);
    evidence.steps = births.census->steps();
    for (const Family& family : births.census->families()) evidence.longest_lives.push_back(family.longest_life);
  }
  std::vector<Link> links = links_of(lister, stores, live, objects);
  mark_hidden_captures(vertices, links, objects);
  evidence.graph = {std::move(vertices), std::move(links), std::move(labels.all)};
  return live;
}

}  // namespace tally::detail
