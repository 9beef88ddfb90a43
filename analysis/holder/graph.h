// Who holds whom at one moment, as plain data. Every walk uses a work list, since chains reach millions of nodes.
#pragma once

#include <cstdint>
#include <limits>
#include <span>
#include <string>
#include <vector>

#include "tally/analysis/holder/source.h"

namespace tally::detail {

using VertexId = std::uint32_t;  // rises with age: 0 is the newest object
using VertexIds = std::vector<VertexId>;
inline constexpr VertexId nobody = std::numeric_limits<VertexId>::max();

inline constexpr std::uint32_t no_family = std::numeric_limits<std::uint32_t>::max();

enum class VertexKind : std::uint8_t {
  tensor,
  storage,
  node,  // a recorded operation
  leaf,  // where a parameter's gradient arrives
  hook,
  user,  // any other object
};

// One live object.
struct Vertex {
  VertexKind kind = VertexKind::user;
  std::uint32_t label = 0;        // an index into the graph's labels, such as "tanh node"
  std::int64_t born = 0;          // in which step; 0 is before the loop
  std::int64_t tensor_bytes = 0;  // that a storage owns
  std::int64_t viewed_bytes = 0;  // that a tensor shows of its storage
  std::int64_t host_bytes = 0;    // of the object itself
  int count = 0;                  // references to it, if there are more than the links to it
  // Where a node, a hook or a user's object was made, or an object's reference was released, or a tensor of an earlier
  // step was given new history in place.
  HolderKey site = 0;
  std::uint32_t family = no_family;  // in the census, if it is a survivor or a storage that swells
  bool swells = false;
  bool ran = false,
       ran_later = false;       // whether a backward has run this node, and whether in a later step than its own
  bool hides_captures = false;  // a hook that may own more than its links show
};

// One reference.
struct Link {
  VertexId from = nobody;  // nobody for a root, such as a variable
  VertexId to = nobody;
  const char* role = "member";
  HolderKey holder = 0;         // where it was stored; 0 for the engine's own links and short-lived locals
  HolderKey made_at = 0;        // where it was made, however it has been moved since
  HolderKey moved_from = 0;     // the first container that it was moved out of
  std::uint64_t order = 0;      // later stores have higher numbers
  bool feeds_backward = false;  // a backward ran the tensor's graph after this store
};
using Links = std::vector<const Link*>;

class OwnershipGraph {
 public:
  OwnershipGraph() = default;
  // Vertices come newest first. An owner's links keep their order.
  OwnershipGraph(std::vector<Vertex> vertices, std::vector<Link> links, std::vector<std::string> labels);

  VertexId size() const { return static_cast<VertexId>(vertices_.size()); }
  const Vertex& operator[](VertexId id) const { return vertices_[id]; }
  const std::string& label(VertexId id) const { return labels_[vertices_[id].label]; }
  std::span<const Link> links() const { return links_; }
  // For nobody, the known roots.
  std::span<const Link> links_from(VertexId id) const {
    if (id == nobody) return links().subspan(first_link_.back());
    return links().subspan(first_link_[id], first_link_[id + 1] - first_link_[id]);
  }

  // References from outside any object, and how many of those no link explains.
  int root_count(VertexId id) const { return vertices_[id].count - incoming_[id].from_objects; }
  int unexplained_count(VertexId id) const { return root_count(id) - incoming_[id].from_roots; }
  VertexIds roots() const;
  // The storage that owns a tensor's memory, or nobody.
  VertexId storage_of(VertexId tensor) const;

  // True at each of these ids.
  std::vector<bool> mask(const VertexIds& ids) const;
  // All that these reach, themselves included, nearest first.
  VertexIds reach(const VertexIds& starts) const;
  // What would die if one reference to each of `dropped` went, and these links of the graph's own.
  VertexIds freed_without(const VertexIds& dropped, const Links& cut = {}) const;
  // A shortest path from any of `starts`, both ends included. Empty if there is none.
  VertexIds path(const VertexIds& starts, VertexId goal) const;
  // Numbers the strongly connected components that `starts` reach. The rest get nobody.
  VertexIds components(const VertexIds& starts) const;

 private:
  struct Incoming {
    int from_objects = 0, from_roots = 0;
  };
  VertexIds search(const VertexIds& starts, VertexIds& came_from) const;

  std::vector<Vertex> vertices_;
  std::vector<Link> links_;  // by owner, with the roots last
  std::vector<std::string> labels_;
  std::vector<Incoming> incoming_;
  std::vector<std::size_t> first_link_ = {0};
};

}  // namespace tally::detail
