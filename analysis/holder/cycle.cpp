// `cycle`: objects that only hold each other.
#include "tally/analysis/holder/causes.h"

namespace tally::detail {
namespace {

// For each cycle, the link that closed it: the last that was stored, and the user's own rather than the engine's.
std::map<VertexId, const Link*> closing_links(const OwnershipGraph& graph) {
  const auto rank = [&](const Link* link) {
    const VertexKind owner = graph[link->from].kind;
    return std::pair(owner == VertexKind::user || owner == VertexKind::hook, link->order);
  };
  const VertexIds garbage = unreachable(graph), component = graph.components(garbage);
  std::map<VertexId, const Link*> closing;
  for (const VertexId id : garbage) {
    for (const Link& link : graph.links_from(id)) {
      if (!link.holder || component[link.to] != component[id]) continue;
      const Link*& best = closing[component[id]];
      if (!best || rank(&link) > rank(best)) best = &link;
    }
  }
  return closing;
}

// Whatever the cycles reach goes with them, unless another root reaches it too.
VertexIds freed_with_cycles(const Evidence& evidence, const VertexIds& held) {
  const OwnershipGraph& graph = evidence.graph;
  VertexIds starts = evidence.untraced_like(held);
  starts.insert(starts.end(), held.begin(), held.end());
  VertexIds freed = graph.reach(starts), others = graph.roots();
  std::vector<bool> goes(graph.size());
  for (const VertexId id : freed) goes[id] = true;
  std::erase_if(others, [&](VertexId id) { return goes[id] && graph[id].born > 0 && !evidence.is_traced(id); });
  for (const VertexId id : graph.reach(others)) goes[id] = false;
  std::erase_if(freed, [&](VertexId id) { return !goes[id]; });
  return freed;
}

}  // namespace

VertexIds unreachable(const OwnershipGraph& graph) {
  std::vector<bool> rooted(graph.size());
  for (const VertexId id : graph.reach(graph.roots())) rooted[id] = true;
  VertexIds garbage;
  for (VertexId id = 0; id < graph.size(); ++id) {
    if (!rooted[id]) garbage.push_back(id);
  }
  return garbage;
}

Leaks find_cycles(const Evidence& evidence) {
  const OwnershipGraph& graph = evidence.graph;
  Suspects suspects(evidence.sources);
  for (const auto& [cycle, link] : closing_links(graph)) suspects.add(link->holder, link->to, link);

  Leaks leaks;
  for (const auto& [place, suspect] : suspects) {
    if (!evidence.piles_up(suspect.held)) continue;
    const Link& link = *suspect.links.front();
    leaks.push_back({.cause = Cause::cycle,
                     .fix = graph[link.from].kind == VertexKind::hook   ? Fix::detach_hook_capture
                            : graph[link.to].kind == VertexKind::tensor ? Fix::detach_member
                                                                        : Fix::weaken_link,
                     .holder = suspect.holder,
                     .held = suspect.held,
                     .freed = freed_with_cycles(evidence, suspect.held),
                     .path = graph.path({link.to}, link.from)});
  }
  return leaks;
}

}  // namespace tally::detail
