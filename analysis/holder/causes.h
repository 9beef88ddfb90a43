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

// For a collector that knows its holders already. `carriers` are sorted tensors, `ends` hold the chain, and `chain` are
// the nodes that were carried from one step to the next.
Leak leak_in_history(const Evidence& evidence, HolderKey holder, const VertexIds& carriers, const VertexIds& ends,
                     const VertexIds& chain);
Leak leak_in_container(const Evidence& evidence, const Suspect& suspect);
// What each fix would free, alone and with the others.
std::vector<Diagnosis> diagnoses_of(const Leaks& leaks, const Evidence& evidence);

Leaks find_cycles(const Evidence& evidence, const Pile& pile);
Leaks find_lost_references(const Evidence& evidence, const Pile& pile);
Leaks find_histories(const Evidence& evidence, const Pile& pile);
Leaks find_growing_containers(const Evidence& evidence, const Pile& pile, Explained explained);
Leaks find_swelling_tensors(const Evidence& evidence, const Explained& explained);

}  // namespace tally::detail
