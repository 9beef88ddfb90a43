// `cycle`: objects that only hold each other.
#include "tally/analysis/holder/causes.h"

namespace tally::detail {
namespace {

// For each cycle, the link that closed it: the last that was stored, and the user's own rather than the engine's.
std::map<VertexId, const Link*> closing_links(const OwnershipGraph& graph, const Links& in_cycles,
                                              const VertexIds& component) {
  const auto rank = [&](const Link* link) {
    const VertexKind owner = graph[link->from].kind;
    return std::pair(owner == VertexKind::user || owner == VertexKind::hook, link->order);
  };
  std::map<VertexId, const Link*> closing;
  for (const Link* link : in_cycles) {
    if (!link->holder) continue;
    const Link*& best = closing[component[link->from]];
    if (!best || rank(link) > rank(best)) best = link;
  }
  return closing;
}

}  // namespace

VertexIds unreachable(const OwnershipGraph& graph) {
  const std::vector<bool> rooted = graph.mask(graph.reach(graph.roots()));
  VertexIds garbage;
  for (VertexId id = 0; id < graph.size(); ++id) {
    if (!rooted[id]) garbage.push_back(id);
  }
  return garbage;
}

Leaks find_cycles(const Evidence& evidence, const Pile& pile) {
  const OwnershipGraph& graph = evidence.graph;
  const VertexIds garbage = unreachable(graph);
  if (garbage.empty()) return {};
  const VertexIds component = graph.components(garbage);
  Links in_cycles;
  for (const VertexId id : garbage) {
    for (const Link& link : graph.links_from(id)) {
      if (component[link.to] == component[id]) in_cycles.push_back(&link);
    }
  }
  Suspects suspects(evidence.sources);
  for (const auto& [cycle, link] : closing_links(graph, in_cycles, component))
    suspects.add(link->holder, link->to, link);

  Leaks leaks;
  for (const auto& [place, suspect] : suspects) {
    if (!pile.is_held_by(suspect.held)) continue;
    VertexIds cycles;
    for (const VertexId id : suspect.held) cycles.push_back(component[id]);
    Links cut = in_cycles;
    std::erase_if(cut, [&, is_ours = graph.mask(cycles)](const Link* link) { return !is_ours[component[link->from]]; });
    const Link& link = *suspect.links.front();
    leaks.push_back({.cause = Cause::cycle,
                     .fix = graph[link.from].kind == VertexKind::hook   ? Fix::detach_hook_capture
                            : graph[link.to].kind == VertexKind::tensor ? Fix::detach_member
                                                                        : Fix::weaken_link,
                     .holder = suspect.holder,
                     .held = suspect.held,
                     .cut = std::move(cut),
                     .path = graph.path({link.to}, link.from)});
  }
  return leaks;
}

}  // namespace tally::detail
