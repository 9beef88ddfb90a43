// `kept-graphs`, `kept-tensors` and `pinned-view`: one line stores more and more references, as in a list of losses.
#include <utility>

#include "tally/analysis/holder/causes.h"

namespace tally::detail {
namespace {

// What the held objects keep alive, of all that was made in the loop.
struct Contents {
  std::int64_t stored = 0;       // tensor bytes
  std::int64_t graph_bytes = 0;  // of the nodes themselves
  std::int64_t out_of_view = 0;  // bytes in the tensors' storages that the tensors do not show
};

Contents contents_of(const Evidence& evidence, const VertexIds& held) {
  const OwnershipGraph& graph = evidence.graph;
  Contents contents;
  std::set<VertexId> storages;
  for (const VertexId id : graph.reach(held)) {
    if (!evidence.is_traced(id)) continue;
    contents.stored += graph[id].tensor_bytes;
    if (graph[id].kind == VertexKind::node) contents.graph_bytes += graph[id].host_bytes;
    if (graph[id].kind != VertexKind::tensor) continue;
    const VertexId storage = graph.storage_of(id);
    if (storage == nobody || !evidence.is_traced(storage)) continue;
    contents.out_of_view +=
        (storages.insert(storage).second ? graph[storage].tensor_bytes : 0) - graph[id].viewed_bytes;
  }
  return contents;
}

Leak leak_in_container(const Evidence& evidence, const Suspect& suspect) {
  const OwnershipGraph& graph = evidence.graph;
  // The path is shown for one object of middle age, which nothing else in the step still holds.
  VertexIds by_age = suspect.held;
  std::ranges::sort(by_age);
  const VertexId sample = by_age[by_age.size() / 2];
  VertexIds own = graph.reach({sample});
  std::erase_if(own, [&](VertexId id) { return graph[id].born != graph[sample].born; });
  // A handle in a map or a std::function looks like a root, even where its owner is among what it holds.
  const auto user = std::ranges::find(own, VertexKind::user, [&](VertexId id) { return graph[id].kind; });
  const VertexId owner = user == own.end() ? nobody : *user;

  const Contents contents = contents_of(evidence, suspect.held);
  const bool has_graph = contents.graph_bytes > 0;
  if (contents.graph_bytes > contents.stored) {
    std::erase_if(own, [&](VertexId id) { return graph[id].kind != VertexKind::node; });  // the graph is the bulk
  }
  const std::set<const Link*> cut(suspect.links.begin(), suspect.links.end());
  Leak leak = {.cause = has_graph ? Cause::kept_graphs : Cause::kept_tensors,
               .fix = has_graph ? Fix::store_without_graph : Fix::bound_container,
               .holder = suspect.holder,
               .held = suspect.held,
               .freed = graph.freed_without(evidence.untraced_like(suspect.held),
                                            [&](const Link& link) { return link.holder && cut.contains(&link); }),
               .path = graph.path({sample}, evidence.heaviest(own, sample))};
  const bool mostly_out_of_view = 2 * contents.out_of_view > contents.stored + contents.graph_bytes;
  if (graph[sample].kind == VertexKind::hook) {
    leak.fix = Fix::remove_hook;
  } else if (mostly_out_of_view) {
    leak.cause = Cause::pinned_view;
    leak.fix = has_graph ? Fix::detach_and_clone_view : Fix::clone_view;
  } else {
    leak.possible_owner = owner;
  }
  return leak;
}

// The stores whose owner was made in the traced steps, as in a linked list, or else all the others.
Suspects stores_of(const Evidence& evidence, const Explained& explained, bool inside_the_pile) {
  const SourceTable& sources = evidence.sources;
  Suspects suspects(sources);
  for (const Link& link : evidence.graph.links()) {
    if (!link.holder || evidence.graph[link.to].born == 0 || explained.has_object(link.from)) continue;
    if ((link.from != nobody && evidence.is_traced(link.from)) != inside_the_pile) continue;
    // A store with no line of the user's, as a future's is, goes to the line that made the reference.
    const bool in_library = sources.lines(link.holder).empty() && !sources.lines(link.made_at).empty();
    suspects.add(in_library ? link.made_at : link.holder, link.to, &link);
  }
  return suspects;
}

// A line that only moves about what a guilty line stored, as a sort does, is no second leak.
void return_moved_references(const Evidence& evidence, Suspects& suspects) {
  for (auto& [place, suspect] : suspects) {
    const HolderKey origin = suspect.links.empty() ? 0 : suspect.links.front()->moved_from;
    const auto storer = suspects.find(evidence.sources.place(origin));
    if (!origin || storer == suspects.end() || storer->first == place || storer->second.held.empty()) continue;
    // A ring that hands its oldest on is bounded, and keeps only what is newer than all that it has handed on.
    const VertexIds& stored = storer->second.held;
    const bool mingled =
        stored.size() >= suspect.held.size() / 2 && std::ranges::max(stored) > std::ranges::min(suspect.held);
    if (!mingled && !evidence.piles_up(stored)) continue;
    for (const Link* link : std::exchange(suspect, {}).links) suspects.add(origin, link->to, link);
  }
}

}  // namespace

Leaks find_growing_containers(const Evidence& evidence, Explained explained) {
  Leaks leaks;
  for (const bool inside_the_pile : {false, true}) {
    Suspects suspects = stores_of(evidence, explained, inside_the_pile);
    return_moved_references(evidence, suspects);
    // One that reaches more may hold the others, so it goes first.
    std::multimap<std::size_t, const Suspect*, std::greater<>> by_reach;
    for (const auto& [place, suspect] : suspects) {
      if (!explained.has_place(place) && evidence.piles_up(suspect.held))
        by_reach.emplace(evidence.graph.reach(suspect.held).size(), &suspect);
    }
    for (const auto& [reach, suspect] : by_reach) {
      const auto is_held_itself = [&](const Link* link) { return explained.has_object(link->from); };
      if (2 * std::ranges::count_if(suspect->links, is_held_itself) >= std::ssize(suspect->links)) continue;
      explained.add(leaks.emplace_back(leak_in_container(evidence, *suspect)));
    }
  }
  return leaks;
}

}  // namespace tally::detail
