#include "tally/analysis/collect/objects.h"

#include <algorithm>
#include <cstring>
#include <unordered_map>
#include <unordered_set>

#include "tally/engine/tensor/impl.h"

namespace tally::detail {
namespace {

// An object is held while it is read, since other threads may let go of it.
struct Unshare {
  void operator()(Object* object) const { Registry::unshare(*object); }
};
using HeldObjects = std::vector<std::unique_ptr<Object, Unshare>>;

// The address ranges that belong to hooks and to users' objects. A handle inside one is that object's edge.
class OwnedRanges {
 public:
  explicit OwnedRanges(const HeldObjects& objects) {
    for (const auto& object : objects) {
      if (object->kind() != ObjectKind::node) objects_.insert(reinterpret_cast<std::uintptr_t>(object.get()));
    }
    for (VertexId id = 0; id < objects.size(); ++id) {
      if (objects[id]->kind() == ObjectKind::user || objects[id]->kind() == ObjectKind::hook) add(*objects[id], id);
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
                   .count = object.use_count() - 1,
                   .site = noted_site(object)};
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
    case ObjectKind::node:
      vertex.kind = static_cast<const Node&>(object).is_leaf() ? VertexKind::leaf : VertexKind::node;
      break;
    case ObjectKind::hook: vertex.kind = VertexKind::hook; break;
    case ObjectKind::user: break;
  }
  return vertex;
}

// The edges that objects list, and then every other traced handle: a member of the object that it lies in, or a root.
std::vector<Link> links_of(const EdgeLister& lister, const Trace& trace, const LiveObjects& live,
                           const OwnedRanges& ranges) {
  const auto link_of = [](VertexId from, VertexId to, const char* role, const Trace::Store& store) {
    return Link{from, to, role, store.site, store.made_at, store.moved_from, store.order};
  };
  std::vector<Link> links;
  std::unordered_map<std::uintptr_t, const Trace::Store*> unlisted;
  for (const Trace::Store& store : trace.stores) unlisted[store.address] = &store;
  for (const EdgeLister::Listed& edge : lister.edges) {
    const auto store = unlisted.extract(edge.address);
    links.push_back(link_of(edge.from, live.find(edge.target), edge.role, store ? *store.mapped() : Trace::Store()));
  }
  for (const auto& [address, store] : unlisted) {
    const VertexId around = ranges.owner_of(address);
    links.push_back(
        link_of(around != nobody ? around : live.find(store->hook), live.find(store->target), "member", *store));
  }
  std::sort(links.begin() + std::ssize(lister.edges), links.end(), [](const Link& a, const Link& b) {
    return std::tie(a.from, a.to, a.order) < std::tie(b.from, b.to, b.order);
  });
  std::erase_if(links, [](const Link& link) { return link.to == nobody; });
  return links;
}

}  // namespace

VertexId LiveObjects::find(std::uint64_t serial) const {
  const auto at = std::ranges::lower_bound(serials, serial, std::greater());
  return at != serials.end() && *at == serial ? static_cast<VertexId>(at - serials.begin()) : nobody;
}

LiveObjects collect_objects(const Trace& trace, const Births& births) {
  LiveObjects live;
  HeldObjects objects;
  std::vector<Vertex> vertices;
  EdgeLister lister;
  Registry::for_each([&](const Object& listed) {
    auto& object = const_cast<Object&>(listed);
    if (!Registry::try_share(object)) return true;
    lister.from = static_cast<VertexId>(objects.size());
    objects.emplace_back(&object);
    vertices.push_back(vertex_of(object));
    if (object.kind() != ObjectKind::user) object.list_edges(lister);
    return true;
  });

  // These may run the user's code, so they come after the registry's lock.
  std::vector<std::string> labels;
  std::unordered_map<std::string, std::uint32_t> label_numbers;
  for (lister.from = 0; lister.from < objects.size(); ++lister.from) {
    const Object& object = *objects[lister.from];
    if (object.kind() == ObjectKind::user) object.list_edges(lister);
    const auto [label, added] = label_numbers.try_emplace(object.describe(), labels.size());
    if (added) labels.push_back(label->first);
    vertices[lister.from].label = label->second;
    vertices[lister.from].born = births.step_of(object.serial());
    live.serials.push_back(object.serial());
  }

  Evidence& evidence = live.evidence;
  evidence.graph = {std::move(vertices), links_of(lister, trace, live, OwnedRanges(objects)), std::move(labels)};
  evidence.steps = births.steps();
  evidence.swelling = trace.swelling;
  for (const Trace::Carry& carry : trace.carries) {
    if (const VertexId node = live.find(carry.node); node != nobody) evidence.carries.push_back({carry.site, node});
    resolve(carry.site, evidence.sources);
  }
  for (VertexId id = 0; id < evidence.graph.size(); ++id) resolve(evidence.graph[id].site, evidence.sources);
  for (const Link& link : evidence.graph.links()) {
    for (const HolderKey key : {link.holder, link.made_at, link.moved_from}) resolve(key, evidence.sources);
  }
  return live;
}

}  // namespace tally::detail
