// `kept-graphs`, `kept-tensors` and `pinned-view`: one line stores more and more references, as in a list of losses.
#include <utility>

#include "tally/analysis/holder/causes.h"

namespace tally::detail {
namespace {

Contents contents_of(const Evidence& evidence, const Suspect& suspect) {
  const OwnershipGraph& graph = evidence.graph;
  Contents contents = {.feeds_backward = std::ranges::any_of(suspect.links, &Link::feeds_backward)};
  std::vector<bool> counted(graph.size());
  for (const VertexId id : graph.reach(suspect.held)) {
    if (!evidence.is_from_the_loop(id)) continue;
    contents.stored += graph[id].tensor_bytes;
    contents.graph_ran |= graph[id].ran;
    contents.feeds_backward |= std::ranges::any_of(graph.links_from(id), &Link::feeds_backward);
    if (graph[id].kind == VertexKind::node) contents.graph_bytes += graph[id].host_bytes;
    const VertexId storage = graph[id].kind == VertexKind::tensor ? graph.storage_of(id) : nobody;
    if (storage == nobody || !evidence.is_from_the_loop(storage)) continue;
    contents.out_of_view += (counted[storage] ? 0 : graph[storage].tensor_bytes) - graph[id].viewed_bytes;
    counted[storage] = true;
  }
  return contents;
}

// A handle in a map, a std::function or a shared_ptr's object looks like a root, even where its owner is among what it
// holds. Then the container is really a cycle.
VertexId possible_owner(const OwnershipGraph& graph, const VertexIds& held) {
  auto owner = std::ranges::find_if(held, [&](VertexId id) { return graph[id].hides_captures; });
  if (owner == held.end())
    owner = std::ranges::find(held, VertexKind::user, [&](VertexId id) { return graph[id].kind; });
  return owner == held.end() ? nobody : *owner;
}

// The stores whose owner was made in the loop, as in a linked list, or else all the others.
Suspects stores_of(const Evidence& evidence, const Explained& explained, bool inside_the_pile) {
  const SourceTable& sources = evidence.sources;
  Suspects suspects(sources);
  for (const Link& link : evidence.graph.links()) {
    if (!link.holder || !evidence.is_from_the_loop(link.to) || explained.has_object(link.from)) continue;
    if ((link.from != nobody && evidence.is_from_the_loop(link.from)) != inside_the_pile) continue;
    // A store with no code of the user's, as a future's is, goes to the line that made the reference.
    const bool in_library = !sources.has_user_code(link.holder) && !sources.lines(link.made_at).empty();
    suspects.add(in_library ? link.made_at : link.holder, link.to, &link);
  }
  return suspects;
}

// A line that only moves about what a guilty line stored, as a sort does, is no second leak.
void return_moved_references(const Evidence& evidence, const Pile& pile, Suspects& suspects) {
  for (auto& [place, suspect] : suspects) {
    const HolderKey origin = suspect.links.empty() ? 0 : suspect.links.front()->moved_from;
    const auto storer = suspects.find(evidence.sources.place(origin));
    if (!origin || storer == suspects.end() || storer->first == place || storer->second.held.empty()) continue;
    // A ring that hands its oldest on is bounded, and keeps only what is newer than all that it has handed on.
    const VertexIds& stored = storer->second.held;
    const bool mingled =
        stored.size() >= suspect.held.size() / 2 && std::ranges::max(stored) > std::ranges::min(suspect.held);
    if (!mingled && !pile.is_held_by(stored)) continue;
    for (const Link* link : std::exchange(suspect, {}).links) suspects.add(origin, link->to, link);
  }
}

Leak leak_in_container(const Evidence& evidence, const Suspect& suspect) {
  const OwnershipGraph& graph = evidence.graph;
  // The path is shown for one object of middle age, which nothing else in the step still holds.
  VertexIds by_age = suspect.held;
  std::ranges::sort(by_age);
  const VertexId sample = by_age[by_age.size() / 2];
  VertexIds own = graph.reach({sample});
  std::erase_if(own, [&](VertexId id) { return graph[id].born < graph[sample].born; });
  const VertexId owner = graph[sample].kind == VertexKind::hook ? nobody : possible_owner(graph, own);

  const Contents contents = contents_of(evidence, suspect);
  const bool is_mostly_graph = contents.graph_bytes > contents.stored;
  if (is_mostly_graph) std::erase_if(own, [&](VertexId id) { return graph[id].kind != VertexKind::node; });
  const auto [cause, fix] = cause_of(contents, graph[sample].kind);
  return {.cause = cause,
          .fix = fix,
          .holder = suspect.holder,
          .held = suspect.held,
          .cut = suspect.links,
          .path = graph.path({sample}, evidence.heaviest(own, sample)),
          .possible_owner = owner};
}

}  // namespace

std::pair<Cause, Fix> cause_of(const Contents& contents, VertexKind held) {
  const bool has_graph = contents.graph_bytes > 0;
  if (held == VertexKind::hook) return {has_graph ? Cause::kept_graphs : Cause::kept_tensors, Fix::remove_hook};
  // Whatever else is wrong, a fix must not take the graph away from a backward that needs it.
  const bool mostly_out_of_view = 2 * contents.out_of_view > contents.stored + contents.graph_bytes;
  if (contents.feeds_backward)
    return {mostly_out_of_view ? Cause::pinned_view : Cause::kept_graphs, Fix::clear_after_backward};
  if (mostly_out_of_view) return {Cause::pinned_view, has_graph ? Fix::detach_and_clone_view : Fix::clone_view};
  if (!has_graph) return {Cause::kept_tensors, Fix::bound_container};
  return {Cause::kept_graphs, contents.graph_ran ? Fix::store_number : Fix::record_no_graph};
}

Leaks find_growing_containers(const Evidence& evidence, const Pile& pile, Explained explained) {
  Leaks leaks;
  for (const bool inside_the_pile : {false, true}) {
    Suspects suspects = stores_of(evidence, explained, inside_the_pile);
    return_moved_references(evidence, pile, suspects);
    // One that reaches more may hold the others, so it goes first.
    std::multimap<std::size_t, const Suspect*, std::greater<>> by_reach;
    for (const auto& [place, suspect] : suspects) {
      if (!explained.has_place(place) && pile.is_held_by(suspect.held))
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
