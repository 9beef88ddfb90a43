// Who holds whom, at one moment. Every walk uses a work list, since chains reach millions of nodes.
#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <span>
#include <vector>

#include "tally/analysis/collect/tracer.h"
#include "tally/engine/core/registry.h"

namespace tally::detail {

class OwnershipGraph {
 public:
  using Id = std::uint32_t;  // rises with age: 0 is the newest object
  static constexpr Id nobody = std::numeric_limits<Id>::max();

  struct Unpin {
    void operator()(Object* object) const { Registry::unshare(*object); }
  };

  struct Vertex {
    std::unique_ptr<Object, Unpin> object;  // held while the graph is, since other threads may let go of it
    std::uint64_t serial;
    ObjectKind kind;
    bool is_history;  // a node, other than a leaf's
    std::int64_t tensor_bytes, host_bytes;
    int count;
    int from_objects = 0;  // how much of the count is edges,
    int from_roots = 0;    // and how much is traced handles outside any object

    bool is_root() const { return count > from_objects; }
    int unexplained() const { return count - from_objects - from_roots; }
  };

  // One Ref.
  struct Link {
    Id from, to;  // `from` is nobody for a root
    const char* label;
    StackId site = 0;
    std::uint64_t order = 0;
    StackId made_at = 0, moved_from = 0;
  };

  explicit OwnershipGraph(const Trace& trace);

  Id size() const { return static_cast<Id>(vertices_.size()); }
  const Vertex& operator[](Id id) const { return vertices_[id]; }
  Id find(std::uint64_t serial) const;  // nobody if it is dead
  std::span<const Link> links() const { return links_; }
  // The traced roots, for nobody.
  std::span<const Link> links_from(Id id) const {
    if (id == nobody) return links().subspan(first_link_.back());
    return links().subspan(first_link_[id], first_link_[id + 1] - first_link_[id]);
  }

  // All that these reach, themselves included, nearest first.
  std::vector<Id> reach(const std::vector<Id>& starts) const;
  std::vector<Id> roots() const;
  // What would die if one reference to each of `dropped` went, and every link that `is_cut` picks.
  std::vector<Id> freed_without(const std::vector<Id>& dropped,
                                const std::function<bool(const Link&)>& is_cut = {}) const;
  // A shortest path from any of `starts`, both ends included. Empty if there is none.
  std::vector<Id> path(const std::vector<Id>& starts, Id goal) const;
  // Numbers the strongly connected components that `starts` reach. The rest get nobody.
  std::vector<Id> components(const std::vector<Id>& starts) const;

 private:
  std::vector<Id> search(const std::vector<Id>& starts, std::vector<Id>& came_from) const;

  std::vector<Vertex> vertices_;
  std::vector<Link> links_;  // by owner; roots last, by target
  std::vector<std::size_t> first_link_;
};

}  // namespace tally::detail
