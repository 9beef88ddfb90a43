#include "tally/analysis/holder/path.h"

#include <set>

#include "tally/engine/core/bytes.h"
#include "tally/engine/core/fail.h"

namespace tally::detail {

std::string describe_vertex(const OwnershipGraph& graph, OwnershipGraph::Id id, const Births& timeline) {
  const OwnershipGraph::Vertex& vertex = graph[id];
  std::string words = vertex.object->describe();
  if (vertex.tensor_bytes > 0) words += ", " + format_bytes(vertex.tensor_bytes);
  if (vertex.kind != ObjectKind::node) return words;
  if (const auto& lines = user_lines(noted_site(*vertex.object)); !lines.empty()) words += ", " + short_name(lines[0]);
  std::int64_t saved = 0;
  for (const OwnershipGraph::Link& link : graph.links_from(id)) {
    const bool predates_the_loop = timeline.steps() > 0 && timeline.step_of(graph[link.to].serial) == 0;  // a weight
    if (!predates_the_loop) saved += graph[link.to].tensor_bytes;
  }
  return saved > 0 ? words + ", saves " + format_bytes(saved) : words;
}

std::vector<std::string> describe_path(const OwnershipGraph& graph, const std::vector<OwnershipGraph::Id>& path,
                                       const Births& timeline) {
  constexpr std::size_t most_lines = 6;
  const auto step_of = [&](OwnershipGraph::Id id) { return timeline.step_of(graph[id].serial); };
  const bool ends_in_memory = path.size() > 1 && graph[path.back()].kind == ObjectKind::storage;
  const std::size_t end = path.size() - (ends_in_memory ? 1 : 0);

  // Shown up to the first node that repeats an earlier one.
  std::vector<std::string> lines;
  std::set<std::pair<std::string, StackId>> seen;
  std::size_t next = 0;
  for (; next < end && lines.size() < most_lines; ++next) {
    const OwnershipGraph::Vertex& vertex = graph[path[next]];
    if (vertex.kind != ObjectKind::tensor &&
        !seen.emplace(vertex.object->describe(), noted_site(*vertex.object)).second)
      break;
    const bool dated = vertex.is_history && step_of(path[next]) > 0;
    lines.push_back(describe_vertex(graph, path[next], timeline) +
                    (dated ? text(", step {}", step_of(path[next])) : ""));
  }
  if (next < end) {
    const std::int64_t oldest = step_of(path[end - 1]);
    const bool earlier = oldest > 0 && oldest < step_of(path[next - 1]);
    lines.push_back(text("{} more{}{}", end - next, lines.size() < most_lines ? " of the same" : "",
                         earlier ? text(", back to step {}", oldest) : ""));
  }
  if (ends_in_memory) lines.push_back(describe_vertex(graph, path.back()));
  return lines;
}

}  // namespace tally::detail
