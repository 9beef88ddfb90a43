#include "tally/analysis/holder/evidence.h"

#include <set>
#include <utility>

namespace tally::detail {

// A leak has survivors from several steps, spread over the whole trace. A bounded ring has only recent ones, and a
// warm-up only early ones.
bool Evidence::piles_up(const VertexIds& held) const {
  constexpr std::size_t fewest_births = 3, fewest_if_lenient = 2;
  constexpr double widest_share = 0.75;  // of the span, for one gap: more is a few recent objects and a stray old one

  std::set<std::int64_t> births;
  for (const VertexId id : held) {
    if (is_traced(id)) births.insert(graph[id].born);
  }
  if (lenient) return births.size() >= fewest_if_lenient;
  if (births.size() < fewest_births) return false;
  const std::int64_t first = *births.begin(), last = *births.rbegin();
  std::int64_t widest_gap = 1, previous = first;
  for (const std::int64_t step : births) widest_gap = std::max(widest_gap, step - std::exchange(previous, step));
  return static_cast<double>(widest_gap) <= widest_share * static_cast<double>(last - first) &&
         first - traced_from <= widest_gap + 1 && steps - last <= 2 * widest_gap;
}

VertexIds Evidence::untraced_like(const VertexIds& held) const {
  std::map<std::int64_t, int> per_step;
  std::set<std::uint32_t> labels;
  int most = 0;  // the holder took no more than this in any step
  for (const VertexId id : held) {
    if (!is_traced(id)) continue;
    most = std::max(most, ++per_step[graph[id].born]);
    labels.insert(graph[id].label);
  }
  VertexIds alike;
  for (VertexId id = 0; id < graph.size(); ++id) {
    if (is_traced(id) || graph.unexplained_count(id) <= 0 || graph[id].born == 0) continue;
    if (labels.contains(graph[id].label) && ++per_step[graph[id].born] <= most) alike.push_back(id);
  }
  return alike;
}

VertexId Evidence::heaviest(const VertexIds& among, VertexId otherwise) const {
  VertexId best = otherwise;
  for (const VertexId id : among) {
    if (graph[id].tensor_bytes > graph[best].tensor_bytes || graph[best].tensor_bytes == 0) best = id;
  }
  return best;
}

void Suspects::add(HolderKey holder, VertexId held, const Link* link) {
  Suspect& suspect = (*this)[sources_.place(holder)];
  suspect.holder = holder;
  suspect.held.push_back(held);
  if (link) suspect.links.push_back(link);
}

}  // namespace tally::detail
