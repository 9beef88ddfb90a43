// A recording as a file, so that a wrong verdict can be replayed without the script.
#include "tally/analysis/balance/fields.h"
#include "tally/analysis/balance/recording.h"
#include "tally/engine/core/fail.h"

namespace tally::detail {

TALLY_RECORD(Tally, count, items, objects, host_bytes, tensors, arrays, tensor_bytes, array_bytes, device_bytes,
             out_of_view, histories, nodes, renewed, shared, functions, files, device_padding)
TALLY_RECORD(Store, lines, library_line, edge, is_a_guess, holder)
TALLY_RECORD(Holder::Point, step, tally)
TALLY_RECORD(Holder, parent, edge, name, scope, type, sample, is_far, is_bounded, bounds_state, is_linked, is_opaque,
             is_carrier, was_used, capped_at, store, points, children)
TALLY_RECORD(Meters, resident, mapped_files, peak_resident, heap_used, heap_free, free_chunks, descriptors, blocks,
             tensors, device, device_reserved)
TALLY_RECORD(MemoryLimit, name, bytes, room)
TALLY_RECORD(Look, step, seconds, is_whole, is_training, is_last, input, meters, reached, reached_blocks,
             reached_tensors, far_tensor_bytes)
TALLY_RECORD(Copy, holder, store, items, bytes, step)
TALLY_RECORD(NativePile, lines, library_line, native_stack, cache, rate, since, bytes, rises, began_late, multiplies,
             slows_down, is_container, is_objects)
TALLY_RECORD(Recording, steps, backwards, collector_is_on, shows_saved_tensors, is_cut_short, limit, most_descriptors,
             looks, holders, copies, piles, lost_at, device_limit)

std::string to_json(const Recording& recording) { return as_json(recording); }

Recording recording_from(std::string_view json) {
  Recording recording;
  try {
    read_into(recording, nlohmann::json::parse(json));
  } catch (const nlohmann::json::exception& error) {
    fail("replay", "expected a recording, got {}", error.what());
  }
  const std::size_t count = recording.holders.size();
  for (HolderId id = 0; id < count; ++id) {
    const Holder& holder = recording.holders[id];
    const auto is_stray = [&](HolderId child) { return child <= id || child >= count; };
    if ((holder.parent != no_holder && holder.parent >= id) || std::ranges::any_of(holder.children, is_stray) ||
        (holder.store && holder.store->edge != no_holder && holder.store->edge >= count))
      fail("replay", "expected the paths to form a tree, got a stray link at path {}", id);
  }
  return recording;
}

}  // namespace tally::detail
