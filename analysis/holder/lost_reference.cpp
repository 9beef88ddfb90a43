// `lost-reference`: a count that no holder explains, as after a release() with no adopt().
#include "tally/analysis/holder/causes.h"

namespace tally::detail {

Leaks find_lost_references(const Evidence& evidence) {
  const OwnershipGraph& graph = evidence.graph;
  Suspects suspects(evidence.sources);
  for (VertexId id = 0; id < graph.size() && evidence.is_traced(id); ++id) {
    const bool users_can_hold = graph[id].kind == VertexKind::tensor || graph[id].kind == VertexKind::user;
    if (users_can_hold && graph.unexplained_count(id) > 0) suspects.add(graph[id].site, id);
  }

  Leaks leaks;
  for (const auto& [place, suspect] : suspects) {
    if (!evidence.piles_up(suspect.held)) continue;
    VertexIds dropped = evidence.untraced_like(suspect.held);
    dropped.insert(dropped.end(), suspect.held.begin(), suspect.held.end());
    const VertexId newest = suspect.held.front();
    // An untraced object's members were not seen either, so they are told from the members of those that were.
    if (graph[newest].kind == VertexKind::user) {
      VertexIds members;
      for (const VertexId id : suspect.held) {
        for (const Link& link : graph.links_from(id)) members.push_back(link.to);
      }
      for (const VertexId member : evidence.untraced_like(members)) dropped.push_back(member);
    }
    leaks.push_back({.cause = Cause::lost_reference,
                     .fix = Fix::own_reference,
                     .holder = suspect.holder,
                     .held = suspect.held,
                     .freed = graph.freed_without(dropped),
                     .path = graph.path({newest}, evidence.heaviest(graph.freed_without({newest}), newest))});
  }
  return leaks;
}

}  // namespace tally::detail
