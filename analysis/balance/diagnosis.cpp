#include "tally/analysis/balance/diagnosis.h"

#include <algorithm>

#include "tally/analysis/balance/names.h"
#include "tally/analysis/holder/causes.h"
#include "tally/engine/core/fail.h"

namespace tally::detail {
namespace {

std::pair<Cause, Fix> cause_with_no_owner(const Holder& holder, const Rise& rise) {
  if (holder.edge == Edge::cycle) {
    const bool is_a_node = holder.store && holder.store->holder.find("Backward.") != std::string::npos;
    return {Cause::cycle, is_a_node ? Fix::detach_member : Fix::weaken_link};
  }
  // A node's hooks are a dictionary that only the node refers to. If one captures a tensor that was computed from that
  // node, the cycle runs through PyTorch's C++, where the collector cannot follow it.
  if (rise.gained.functions > 0 && keeps_graphs(rise)) return {Cause::cycle, Fix::detach_hook_capture};
  return {Cause::lost_reference, Fix::own_reference};
}

std::pair<Cause, Fix> cause_of_rise(const Recording& recording, const Rise& rise, bool is_a_log) {
  const Holder& holder = recording.holders[rise.holder];
  const Tally& gained = rise.gained;
  if (has_no_owner(recording, rise)) return cause_with_no_owner(holder, rise);
  if (rise.of == Rise::Of::nodes) {
    const bool is_one_number = holder.sample.find("[]") != std::string::npos;
    return {Cause::history,
            fix_for_history(holder.name == "grad" && holder.scope.empty(), holder.was_used, is_one_number)};
  }
  if (rise.of == Rise::Of::bytes)
    return {gained.tensor_bytes + gained.array_bytes > 0 ? Cause::kept_tensors : Cause::kept_objects,
            Fix::bound_tensor};
  if (gained.shared > 0) return {Cause::shared_memory, Fix::copy_shared};
  if (is_a_log && rise.holes_a_step > 0) return {Cause::fragmentation, Fix::unpin_holes};

  bool was_used = holder.was_used;
  for (const HolderId id : heaviest_below(recording, rise)) was_used |= recording.holders[id].was_used;
  auto [cause, fix] = cause_of({.stored = gained.tensor_bytes + gained.array_bytes,
                                .graph_bytes = keeps_graphs(rise) ? 1 + gained.nodes * bytes_of_a_node : 0,
                                .out_of_view = gained.out_of_view,
                                .graph_ran = recording.backwards > 0,
                                .feeds_backward = was_used && keeps_graphs(rise)},
                               keeps_hooks(recording, rise) ? VertexKind::hook : VertexKind::user);
  if (cause == Cause::kept_tensors && gained.tensors == 0) cause = Cause::kept_objects;
  if (is_a_log && gained.files > 0) fix = Fix::close_files;
  return {cause, fix};
}

// The hooks that C++ holds have their line on the function, which is below the root.
Store store_of(const Recording& recording, const Rise& rise) {
  for (const HolderId id : has_no_owner(recording, rise) ? heaviest_below(recording, rise) : std::vector<HolderId>()) {
    if (const auto& store = recording.holders[id].store; store && !store->holder.empty()) return *store;
  }
  return recording.holders[rise.holder].store.value_or(Store());
}

std::string name_of_rise(const Recording& recording, const Rise& rise, const Store& store) {
  const Holder& holder = recording.holders[rise.holder];
  if (!store.holder.empty()) return store.holder;
  if (holder.edge != Edge::unexplained)
    return short_name(recording, store.edge == no_holder ? rise.holder : store.edge);
  if (has_no_owner(recording, rise)) return "no Python holder: C or C++ code";
  if (rise.of == Rise::Of::nodes) return "the total that sum() or other C code is adding up";
  return text("the {} that a comprehension or C code is building", holder.type);
}

std::vector<std::string> path_of_rise(const Recording& recording, const Rise& rise, const std::string& holder) {
  constexpr std::size_t most_rows = 6;
  std::vector<HolderId> ids = heaviest_below(recording, rise);
  ids.insert(ids.begin(), rise.holder);
  // A part has no name, so the path begins at its owner, such as an lru_cache.
  while (recording.holders[ids[0]].edge == Edge::part) ids.insert(ids.begin(), recording.holders[ids[0]].parent);
  std::vector<std::string> rows;
  for (const HolderId id : std::span(ids).first(std::min(ids.size(), most_rows))) {
    const Holder& each = recording.holders[id];
    const std::string what = each.sample.empty() ? each.type : each.sample;
    const std::string name = id != ids[0] ? each.name : each.edge > Edge::part ? "" : full_name(recording, id);
    rows.push_back(name.empty() || holder.starts_with(name) ? what : text("{}: {}", name, what));
  }
  if (rise.held.nodes > 0) rows.push_back(text("{} graph nodes in all", rise.held.nodes));
  return rows;
}

}  // namespace

bool keeps_graphs(const Rise& rise) {
  const bool is_past_the_cap = rise.gained.histories > 0 && rise.payload_a_step > 0;
  return rise.of == Rise::Of::nodes || (rise.of == Rise::Of::items && (rise.gained.nodes > 0 || is_past_the_cap));
}

// Even the same function again and again.
bool keeps_hooks(const Recording& recording, const Rise& rise) {
  return rise.of == Rise::Of::items && recording.holders[rise.holder].name.find("_hooks") != std::string::npos;
}

bool has_no_owner(const Recording& recording, const Rise& rise) {
  const Holder& holder = recording.holders[rise.holder];
  if (holder.edge != Edge::unexplained) return holder.edge == Edge::cycle;
  return rise.multiplies;
}

Diagnosis diagnosis_of(const Recording& recording, const Rise& rise, bool is_a_log) {
  const Store store = store_of(recording, rise);
  const auto [cause, fix] = cause_of_rise(recording, rise, is_a_log);
  Finding finding = {.cause = cause,
                     .tensor_bytes = rise.held.tensor_bytes + rise.held.array_bytes,
                     .host_bytes = rise.held.host_bytes + rise.metered_bytes(),
                     .objects = std::max<std::int64_t>(rise.held.objects, 1),
                     .step = std::min(rise.step, recording.steps),
                     .holder = name_of_rise(recording, rise, store),
                     .device_bytes = rise.held.device_bytes};
  finding.path = path_of_rise(recording, rise, finding.holder);
  const Store& place = cause == Cause::lost_reference ? recording.lost_at : store;
  finding.lines = place.lines;
  finding.library_line = place.library_line;
  finding.line_is_a_guess = place.is_a_guess;
  return {finding, fix};
}

}  // namespace tally::detail
