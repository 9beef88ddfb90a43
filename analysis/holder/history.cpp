// `history`: each step links to the graph that the step before left with one holder, as in `total += loss`.
#include "tally/analysis/holder/causes.h"

namespace tally::detail {
namespace {

// The tensors that carry the history now, whether they were stored at that place or written there. Newest first.
VertexIds carriers_at(const Evidence& evidence, HolderKey place) {
  const OwnershipGraph& graph = evidence.graph;
  VertexIds carriers;
  const auto add = [&](HolderKey key, VertexId id) {
    if (key && graph[id].kind == VertexKind::tensor && evidence.sources.place(key) == place) carriers.push_back(id);
  };
  for (VertexId id = 0; id < graph.size(); ++id) add(graph[id].site, id);
  for (const Link& link : graph.links()) add(link.holder, link.to);
  std::ranges::sort(carriers);
  return carriers;
}

// Where the chain is held from: its carriers, and the nodes that they carried last.
VertexIds ends_of_chain(const Evidence& evidence, VertexIds carriers, const VertexIds& carried) {
  const std::int64_t newest = evidence.graph[std::ranges::min(carried)].born;
  for (const VertexId id : carried) {
    if (evidence.graph[id].born == newest) carriers.push_back(id);
  }
  return carriers;
}

Fix fix_for(const OwnershipGraph& graph, const VertexIds& carriers, const VertexIds& chain) {
  const bool is_gradient = std::ranges::any_of(graph.links(), [&](const Link& link) {
    return link.from != nobody && graph[link.from].kind == VertexKind::tensor &&
           graph[link.to].kind == VertexKind::tensor && std::ranges::binary_search(carriers, link.to);
  });
  constexpr std::int64_t one_number = 8;
  return fix_for_history(is_gradient, std::ranges::any_of(chain, [&](VertexId id) { return graph[id].ran_later; }),
                         carriers.empty() || graph[carriers[0]].viewed_bytes <= one_number);
}

// Detaching there would have left no link from a carrier to its node, and none from a later step to a carried node.
Links links_across_steps(const OwnershipGraph& graph, const VertexIds& carriers, const VertexIds& chain) {
  const std::vector<bool> is_carrier = graph.mask(carriers), in_chain = graph.mask(chain);
  Links links;
  for (const Link& link : graph.links()) {
    if (link.from == nobody || graph[link.to].kind != VertexKind::node) continue;
    const bool is_later_node = graph[link.from].kind == VertexKind::node && graph[link.from].born > graph[link.to].born;
    if (is_carrier[link.from] || (is_later_node && in_chain[link.to])) links.push_back(&link);
  }
  return links;
}

// From one end of a chain back to the oldest node of it that was carried.
VertexIds path_along(const OwnershipGraph& graph, const VertexIds& ends, const VertexIds& chain) {
  VertexId oldest = nobody;
  for (const VertexId id : chain) {
    if (graph[id].born > 0 &&
        (oldest == nobody || std::pair(-graph[id].born, id) > std::pair(-graph[oldest].born, oldest)))
      oldest = id;
  }
  if (oldest == nobody) return {ends.front()};
  VertexIds tensors = ends;
  std::erase_if(tensors, [&](VertexId id) { return graph[id].kind != VertexKind::tensor; });
  // The newest tensor shows the whole chain, but it may carry another one.
  for (const VertexIds& starts : {VertexIds{ends.front()}, tensors}) {
    if (VertexIds path = graph.path(starts, oldest); !path.empty()) return path;
  }
  return graph.path(ends, oldest);
}

}  // namespace

Fix fix_for_history(bool is_gradient, bool was_used, bool is_one_number) {
  if (is_gradient) return Fix::zero_gradients;
  if (was_used) return Fix::truncate_history;
  return is_one_number ? Fix::detach_total : Fix::detach_state;
}

Leaks find_histories(const Evidence& evidence, const Pile& pile) {
  const OwnershipGraph& graph = evidence.graph;
  Suspects suspects(evidence.sources);
  for (const Evidence::Carry& carry : evidence.carries) {
    if (graph[carry.object].kind == VertexKind::node) suspects.add(carry.holder, carry.object);
  }

  // A leak that has struck only a few times has carried fewer nodes still. Then what lies behind them counts too.
  const auto holds_the_pile = [&](const VertexIds& nodes) {
    return pile.is_held_by(pile.is_lenient() ? graph.reach(nodes) : nodes);
  };
  Leaks leaks;
  for (const auto& [place, suspect] : suspects) {
    if (!holds_the_pile(suspect.held)) continue;
    // Truncated backpropagation carries nodes too, and another leak may keep them all. But its own chain is short.
    const VertexIds carriers = carriers_at(evidence, place), ends = ends_of_chain(evidence, carriers, suspect.held);
    const std::vector<bool> reached = graph.mask(graph.reach(ends));
    VertexIds chain = suspect.held;
    std::erase_if(chain, [&](VertexId id) { return !reached[id]; });
    if (!holds_the_pile(chain)) continue;
    leaks.push_back({.cause = Cause::history,
                     .fix = fix_for(graph, carriers, chain),
                     .holder = suspect.holder,
                     .held = ends,
                     .cut = links_across_steps(graph, carriers, chain),
                     .path = path_along(graph, ends, chain)});
  }
  return leaks;
}

}  // namespace tally::detail
