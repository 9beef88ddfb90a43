// `history`: each step links to the graph that the step before left with one holder, as in `total += loss`.
#include "tally/analysis/holder/causes.h"

namespace tally::detail {
namespace {

// The tensors that carry the history now, whether they were stored at that place or written there.
std::vector<bool> carriers_at(const Evidence& evidence, HolderKey place) {
  const OwnershipGraph& graph = evidence.graph;
  const auto is_here = [&](HolderKey key, VertexId id) {
    return key && graph[id].kind == VertexKind::tensor && evidence.sources.place(key) == place;
  };
  std::vector<bool> carriers(graph.size());
  for (VertexId id = 0; id < graph.size(); ++id) carriers[id] = is_here(graph[id].site, id);
  for (const Link& link : graph.links()) carriers[link.to] = carriers[link.to] || is_here(link.holder, link.to);
  return carriers;
}

Leak history_at(const Evidence& evidence, HolderKey place, const Suspect& suspect) {
  const OwnershipGraph& graph = evidence.graph;
  const std::vector<bool> carriers = carriers_at(evidence, place);
  VertexIds held;
  for (VertexId id = 0; id < graph.size(); ++id) {
    if (carriers[id]) held.push_back(id);
  }
  held.insert(held.end(), suspect.held.begin(), suspect.held.end());

  std::vector<bool> in_chain(graph.size());
  VertexId oldest = held.front();
  for (const VertexId id : graph.reach(held)) {
    in_chain[id] = graph[id].kind == VertexKind::node;
    if (in_chain[id] && graph[id].born > 0 && (id > oldest || graph[oldest].kind != VertexKind::node)) oldest = id;
  }
  std::set<HolderKey> passing_it_on;
  for (const Evidence::Carry& carry : evidence.carries) {
    if (in_chain[carry.node]) passing_it_on.insert(evidence.sources.place(carry.holder));
  }
  // Detaching there would have left no link from one step to an earlier one.
  const auto crosses_a_step = [&](const Link& link) {
    if (link.from == nobody || !in_chain[link.to]) return false;
    return carriers[link.from] ||
           (graph[link.from].kind == VertexKind::node && graph[link.from].born > graph[link.to].born);
  };
  const bool is_gradient = std::ranges::any_of(graph.links(), [&](const Link& link) {
    return carriers[link.to] && link.from != nobody && graph[link.from].kind == VertexKind::tensor;
  });
  const VertexIds path = graph.path({held.front()}, oldest);
  return {.cause = Cause::history,
          .fix = is_gradient ? Fix::zero_gradients : Fix::detach_history,
          .holder = suspect.holder,
          .held = held,
          .freed = graph.freed_without({}, crosses_a_step),
          .path = path.empty() ? VertexIds{held.front()} : path,
          .accounts_for = passing_it_on};
}

}  // namespace

Leaks find_histories(const Evidence& evidence) {
  Suspects suspects(evidence.sources);
  for (const Evidence::Carry& carry : evidence.carries) suspects.add(carry.holder, carry.node);
  Leaks leaks;
  for (const auto& [place, suspect] : suspects) {
    if (evidence.piles_up(suspect.held)) leaks.push_back(history_at(evidence, place, suspect));
  }
  return leaks;
}

}  // namespace tally::detail
