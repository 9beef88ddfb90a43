#include "tally/analysis/holder/evidence.h"

namespace tally::detail {

const Suspicion& Evidence::suspicion_of(VertexId id) const {
  static const Suspicion none;
  return graph[id].family < suspicions.size() ? suspicions[graph[id].family] : none;
}

VertexId Evidence::heaviest(const VertexIds& among, VertexId otherwise) const {
  VertexId best = otherwise;
  for (const VertexId id : among) {
    if (graph[id].tensor_bytes > graph[best].tensor_bytes || graph[best].tensor_bytes == 0) best = id;
  }
  return best;
}

std::vector<HolderKey> keys_in(const Evidence& evidence) {
  std::vector<bool> seen = {true};
  std::vector<HolderKey> keys;
  const auto add = [&](HolderKey key) {
    if (key >= seen.size()) seen.resize(key + 1);
    if (!seen[key]) keys.push_back(key);
    seen[key] = true;
  };
  for (const Evidence::Carry& carry : evidence.carries) add(carry.holder);
  for (VertexId id = 0; id < evidence.graph.size(); ++id) add(evidence.graph[id].site);
  for (const Link& link : evidence.graph.links()) {
    for (const HolderKey key : {link.holder, link.made_at, link.moved_from}) add(key);
  }
  return keys;
}

Pile::Pile(const Evidence& evidence, bool lenient)
    : evidence_(evidence), lenient_(lenient), positions_(evidence.graph.size()) {
  std::vector<VertexIds> families(evidence.suspicions.size());
  for (VertexId id = 0; id < evidence.graph.size(); ++id) {
    if (evidence.suspicion_of(id)) families[evidence.graph[id].family].push_back(id);
  }
  for (VertexIds& members : families) {
    if (!members.empty()) add(std::move(members));
  }
}

// A family may also pass through innocent hands, such as a ring or the warm-up's cache. Their share is left out, as
// long as objects of two steps remain. `members` come newest first.
void Pile::add(VertexIds members) {
  const OwnershipGraph& graph = evidence_.graph;
  const auto keep_only = [&](auto is_kept) {
    VertexIds kept;
    std::ranges::copy_if(members, std::back_inserter(kept), [&](VertexId id) { return is_kept(graph[id].born); });
    if (!kept.empty() && graph[kept.front()].born != graph[kept.back()].born) members = std::move(kept);
  };
  const FamilyId family = graph[members[0]].family;
  if (const Suspicion& suspicion = evidence_.suspicions[family]; suspicion.grows) {
    const std::int64_t longest_life = family < evidence_.longest_lives.size() ? evidence_.longest_lives[family] : 0;
    keep_only([&](std::int64_t born) { return evidence_.steps - born >= longest_life; });
    // Two holders may fill one family at different rates, so the warm-up goes only if the greater part remains.
    const std::int64_t warmup = default_warmup(evidence_.steps);
    if (graph[members[members.size() * 2 / 3]].born > warmup)
      keep_only([&](std::int64_t born) { return born > warmup; });
    keep_only([&](std::int64_t born) { return born >= suspicion.since; });
  }
  const std::int64_t bottom_quarter = graph[members[members.size() * 3 / 4]].born;
  const std::int64_t top_half = graph[members[members.size() / 2]].born;
  for (const VertexId id : members)
    positions_[id] = {true, graph[id].born <= bottom_quarter, graph[id].born >= top_half};
}

bool Pile::is_held_by(const VertexIds& held) const {
  const OwnershipGraph& graph = evidence_.graph;
  bool bottom = lenient_, top = lenient_;
  std::int64_t first = evidence_.steps, last = 0;
  const auto count = [&](VertexId id) {
    if (!positions_[id].in_pile) return;
    bottom |= positions_[id].near_bottom;
    top |= positions_[id].near_top;
    first = std::min(first, graph[id].born);
    last = std::max(last, graph[id].born);
  };
  for (const VertexId id : held) {
    count(id);
    if (graph[id].kind != VertexKind::tensor) continue;
    for (const Link& link : graph.links_from(id)) {
      if (graph[link.to].kind == VertexKind::node) count(link.to);
    }
  }
  return bottom && top && first < last;
}

void Suspects::add(HolderKey holder, VertexId held, const Link* link) {
  Suspect& suspect = (*this)[sources_.place(holder)];
  suspect.holder = holder;
  suspect.held.push_back(held);
  if (link) suspect.links.push_back(link);
}

}  // namespace tally::detail
