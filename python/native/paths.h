// The paths of one walk, as a tree, and how they go into a recording.
#pragma once

#include <deque>
#include <memory>

#include "scratch.h"
#include "tally/analysis/balance/recording.h"
#include "types.h"

namespace tally::python {

using detail::Edge, detail::HolderId, detail::no_holder, detail::Tally;
using PathId = std::uint32_t;
using PathKey = std::uint64_t;  // the same in every walk
inline constexpr PathId no_path = no_holder;

// A named place that holds a reference, and can be read again.
template <class Object>
struct BasicPlace {
  enum class Kind : std::uint8_t { none, entry, attribute, cell, variable, gradient };
  Kind kind = Kind::none;
  Object anchor = {};  // a dictionary, an instance, a cell, a frame or a tensor
  Object name = {};
  std::size_t index = 0;  // among a frame's variables
};
using Place = BasicPlace<nb::object>;

// Where an object was found.
struct Spot {
  Place place = {};
  nb::object object = {};
  Py_ssize_t size = 0;
};

// One reference, as a reader gives it.
struct Reference {
  using Kind = BasicPlace<nb::handle>::Kind;
  Edge edge = Edge::item;
  nb::handle scope = {};  // a string, or a class
  BasicPlace<nb::handle> place = {};
};

struct Path {
  PathKey key = 0, last_edge = 0;
  PathId parent = no_path;
  Edge edge = Edge::item;
  bool is_far = false, is_bounded = false, bounds_state = false, is_linked = false, is_traced = false;
  std::uint16_t named_children = 0;
  nb::object name = {}, scope = {};
  const Type* type = nullptr;
  nb::object sample = {}, ring = {};  // its last tensor, and the objects of its first cycle
  Spot first = {};
  Tally tally = {};
};

class Paths {
 public:
  explicit Paths(Scratch& scratch) : own_(&scratch.pool), all_(&scratch.pool), ids_(&scratch.pool) {}

  // `variety` parts objects of one type, such as functions of different code.
  PathId find(PathId from, const Reference& reference, const Type& type, std::uint64_t variety, bool is_far);
  PathId with_key(PathKey key) const { return ids_.contains(key) ? ids_.at(key) : no_path; }
  Path& operator[](PathId id) { return *all_[id]; }
  PathId size() const { return static_cast<PathId>(all_.size()); }
  detail::Holder holder_of(PathId id, HolderId parent) const;

 private:
  std::pmr::deque<Path> own_;
  std::pmr::vector<Path*> all_;  // quicker to index
  std::pmr::unordered_map<PathKey, PathId> ids_;
  std::unordered_map<PathKey, int> numbered_;
  std::array<std::pair<PathKey, PathId>, 64> recent_ = {};
};

}  // namespace tally::python
