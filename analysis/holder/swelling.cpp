// `kept-tensors` with one holder, whose tensor is replaced by a larger one, as in `log = cat({log, x})`.
#include "tally/analysis/holder/causes.h"

namespace tally::detail {

Leaks find_swelling_tensors(const Evidence& evidence, const Explained& explained) {
  const OwnershipGraph& graph = evidence.graph;
  std::map<VertexId, HolderKey> carried_by;
  for (const Evidence::Carry& carry : evidence.carries) {
    if (graph[carry.object].swells && evidence.suspicion_of(carry.object)) carried_by[carry.object] = carry.holder;
  }
  std::map<VertexId, Links> holders;
  for (const Link& link : graph.links()) {
    const VertexId storage =
        link.holder && graph[link.to].kind == VertexKind::tensor ? graph.storage_of(link.to) : nobody;
    if (carried_by.contains(storage)) holders[storage].push_back(&link);
  }

  // Others may hold the same tensor. The one to blame is where the next step takes it from, or else the last store.
  Suspects suspects(evidence.sources);
  for (const auto& [storage, links] : holders) {
    const HolderKey carrier = evidence.sources.place(carried_by[storage]);
    const Link* blamed = std::ranges::max(links, {}, [&](const Link* link) {
      return std::pair(evidence.sources.place(link->holder) == carrier, link->order);
    });
    for (const Link* link : links) suspects.add(blamed->holder, link->to, link);
  }

  Leaks leaks;
  for (const auto& [place, suspect] : suspects) {
    if (explained.has_place(place)) continue;
    const VertexId tensor = suspect.held.front();
    leaks.push_back({.cause = Cause::kept_tensors,
                     .fix = Fix::bound_tensor,
                     .holder = suspect.holder,
                     .held = suspect.held,
                     .cut = suspect.links,
                     .path = graph.path({tensor}, graph.storage_of(tensor))});
  }
  return leaks;
}

}  // namespace tally::detail
