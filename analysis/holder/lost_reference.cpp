// `lost-reference`: a count that no holder explains, as after a release() with no adopt().
#include "tally/analysis/holder/causes.h"

namespace tally::detail {

Leaks find_lost_references(const Evidence& evidence, const Pile& pile) {
  const OwnershipGraph& graph = evidence.graph;
  Suspects suspects(evidence.sources);
  for (VertexId id = 0; id < graph.size() && evidence.is_from_the_loop(id); ++id) {
    const bool users_can_hold = graph[id].kind == VertexKind::tensor || graph[id].kind == VertexKind::user;
    for (int lost = 0; users_can_hold && lost < graph.unexplained_count(id); ++lost) suspects.add(graph[id].site, id);
  }

  Leaks leaks;
  for (const auto& [place, suspect] : suspects) {
    if (!pile.is_held_by(suspect.held)) continue;
    const VertexId newest = suspect.held.front();
    leaks.push_back({.cause = Cause::lost_reference,
                     .fix = Fix::own_reference,
                     .holder = suspect.holder,
                     .held = suspect.held,
                     .dropped = suspect.held,
                     .path = graph.path({newest}, evidence.heaviest(graph.freed_without({newest}), newest))});
  }
  return leaks;
}

}  // namespace tally::detail
