// From evidence to findings. docs/growth.md gives the rules in words.
#pragma once

#include "tally/analysis/holder/evidence.h"

namespace tally::detail {

// What kind of fix applies. Each front end words it in its own language.
enum class Fix : std::uint8_t {
  detach_total,      // a sum whose history no backward has used
  detach_state,      // the same, of a larger tensor
  truncate_history,  // a backward has used it, so the fix changes the gradients
  zero_gradients,
  store_number,          // graphs that their backward was done with when they were stored
  record_no_graph,       // graphs that no backward has run
  clear_after_backward,  // graphs that a backward ran after they were stored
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
  unpin_holes,
  trim_heap,
  copy_shared,
  close_files,
  pack_items,
};

// A finding whose fix is still to be put into words.
struct Diagnosis {
  Finding finding;
  Fix fix;
  std::string possible_owner = {};  // the label of a held object that the holder may be part of
  std::string closed_by = {};       // of a cycle, the label of the object whose link closes it
};

// Who holds the objects of the suspect families.
std::vector<Diagnosis> diagnose_objects(const Evidence& evidence);

// How far the heap outside the ledger rose under one operation.
struct HeapRise {
  const char* operation;
  bool backward;
  HolderKey site;
  std::int64_t bytes;
};

// From the steps in which the heap was read around each operation.
struct HeapRises {
  std::vector<HeapRise> under_operations;
  std::int64_t in_all = 0;
  std::int64_t steps = 0;
};

// Under which operations the heap grew. Over the whole run it rose by `rate` a step, and by `total` in all.
std::vector<Diagnosis> diagnose_heap(const HeapRises& rises, const SourceTable& sources, double rate,
                                     std::int64_t total);

}  // namespace tally::detail
