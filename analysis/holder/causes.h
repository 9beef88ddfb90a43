// One function for each cause. Each reads the evidence, and returns the leaks of its kind.
#pragma once

#include <set>

#include "tally/analysis/holder/diagnose.h"

namespace tally::detail {

struct Leak {
  Cause cause;
  Fix fix;
  HolderKey holder;
  VertexIds held;  // what the holder refers to
  // The fix takes away these links, and one more reference to each of these objects.
  Links cut = {};
  VertexIds dropped = {};
  VertexIds path = {};               // from the holder towards the memory
  VertexId possible_owner = nobody;  // a held object or hook that may own the holder in turn
};
using Leaks = std::vector<Leak>;

// What the leaks found so far account for, so that a holder which is itself being held is not blamed.
class Explained {
 public:
  explicit Explained(const Evidence& evidence);
  void add(const Leak& leak);
  bool has_object(VertexId id) const { return id != nobody && objects_[id]; }
  bool has_place(HolderKey holder) const { return places_.contains(evidence_.sources.place(holder)); }

 private:
  const Evidence& evidence_;
  std::vector<bool> objects_;
  std::set<HolderKey> places_;
};

// All that no root reaches. A reference that nothing explains is a root, so no cycle is claimed falsely.
VertexIds unreachable(const OwnershipGraph& graph);

// What the held objects keep alive, of all that was made in the loop.
struct Contents {
  std::int64_t stored = 0;       // tensor bytes
  std::int64_t graph_bytes = 0;  // of the nodes themselves
  std::int64_t out_of_view = 0;  // bytes in the tensors' storages that the tensors do not show
  bool graph_ran = false;
  bool feeds_backward = false;
};

// Both collectors name causes and fixes by these.
std::pair<Cause, Fix> cause_of(const Contents& contents, VertexKind held);
Fix fix_for_history(bool is_gradient, bool was_used, bool is_one_number);

Leaks find_cycles(const Evidence& evidence, const Pile& pile);
Leaks find_lost_references(const Evidence& evidence, const Pile& pile);
Leaks find_histories(const Evidence& evidence, const Pile& pile);
Leaks find_growing_containers(const Evidence& evidence, const Pile& pile, Explained explained);
Leaks find_swelling_tensors(const Evidence& evidence, const Explained& explained);

}  // namespace tally::detail
