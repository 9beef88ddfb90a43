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
  free_in_function,
  search_own_heap,
  search_device,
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

}  // namespace tally::detail
