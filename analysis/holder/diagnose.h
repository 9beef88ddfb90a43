// From evidence to findings. docs/growth.md gives the rules in words.
#pragma once

#include "tally/analysis/holder/evidence.h"

namespace tally::detail {

// What kind of fix applies. Each front end words it in its own language.
enum class Fix : std::uint8_t {
  detach_history,
  zero_gradients,
  store_without_graph,
  bound_container,
  bound_tensor,
  remove_hook,
  clone_view,
  detach_and_clone_view,
  detach_hook_capture,
  detach_member,
  weaken_link,
  own_reference,
  free_in_operation,
  search_own_heap,
};

// A finding whose fix is still to be put into words.
struct Diagnosis {
  Finding finding;
  Fix fix;
  std::string possible_owner = {};  // the label of a held object that the holder may be part of
};

// Who holds the objects that have piled up.
std::vector<Diagnosis> diagnose_objects(Evidence evidence);

// How far the heap outside the ledger rose under one operation.
struct HeapRise {
  const char* operation;
  bool backward;
  HolderKey site;
  std::int64_t bytes;
};

// Under which operations the heap grew. It rose by `measured` in the steps that `rises` cover, and by `total` in all.
std::vector<Diagnosis> diagnose_heap(std::span<const HeapRise> rises, const SourceTable& sources, std::int64_t measured,
                                     std::int64_t total);

}  // namespace tally::detail
