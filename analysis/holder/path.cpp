#include "tally/analysis/holder/path.h"

#include <set>

#include "tally/engine/core/bytes.h"
#include "tally/engine/core/fail.h"

namespace tally::detail {
namespace {

// The objects of a path from `shown` on. If the first repeats an earlier one, only those like it are counted, so that
// the reader can check the count against the steps: 30 additions are the one shown and 29 more.
std::string describe_rest(const Evidence& evidence, std::span<const VertexId> path, std::size_t shown) {
  const OwnershipGraph& graph = evidence.graph;
  const auto is_alike = [&, first = graph[path[shown]]](VertexId id) {
    return graph[id].label == first.label && graph[id].site == first.site;
  };
  const std::span<const VertexId> rest = path.subspan(shown);
  const std::int64_t oldest = graph[path.back()].born;
  const std::string back = oldest > 0 && oldest < graph[path[shown - 1]].born ? text(", back to step {}", oldest) : "";
  if (std::ranges::none_of(path.first(shown), is_alike)) return text("{} more on this path{}", rest.size(), back);
  const std::vector<SourceLine>& lines = evidence.sources.lines(graph[rest[0]].site);
  const auto alike = std::ranges::count_if(rest, is_alike);
  const std::string which =
      text("{}{} and what follows it: ", graph.label(rest[0]), lines.empty() ? "" : " at " + short_name(lines[0]));
  return text("{}{} more of the same{}", alike == std::ssize(rest) && is_alike(path[shown - 1]) ? "" : which, alike,
              back);
}

}  // namespace

std::string describe_vertex(const Evidence& evidence, VertexId id) {
  const OwnershipGraph& graph = evidence.graph;
  const Vertex& vertex = graph[id];
  std::string words = graph.label(id);
  if (vertex.tensor_bytes > 0) words += ", " + format_bytes(vertex.tensor_bytes);
  if (vertex.kind != VertexKind::node && vertex.kind != VertexKind::leaf) return words;
  if (const auto& lines = evidence.sources.lines(vertex.site); !lines.empty()) words += ", " + short_name(lines[0]);
  std::int64_t saved = 0;
  for (const Link& link : graph.links_from(id)) {
    const bool predates_the_loop = evidence.steps > 0 && graph[link.to].born == 0;  // a weight
    if (!predates_the_loop) saved += graph[link.to].tensor_bytes;
  }
  return saved > 0 ? words + ", saves " + format_bytes(saved) : words;
}

std::vector<std::string> describe_path(const Evidence& evidence, const VertexIds& path) {
  constexpr std::size_t most_lines = 6;
  const OwnershipGraph& graph = evidence.graph;
  const bool ends_in_memory = path.size() > 1 && graph[path.back()].kind == VertexKind::storage;
  const std::size_t end = path.size() - (ends_in_memory ? 1 : 0);

  // Shown up to the first node that repeats an earlier one.
  std::vector<std::string> lines;
  std::set<std::pair<std::uint32_t, HolderKey>> seen;
  std::size_t next = 0;
  for (; next < end && lines.size() < most_lines; ++next) {
    const Vertex& vertex = graph[path[next]];
    if (vertex.kind != VertexKind::tensor && !seen.emplace(vertex.label, vertex.site).second) break;
    const bool dated = vertex.kind == VertexKind::node && vertex.born > 0;
    lines.push_back(describe_vertex(evidence, path[next]) + (dated ? text(", step {}", vertex.born) : ""));
  }
  if (next < end) lines.push_back(describe_rest(evidence, std::span(path).first(end), next));
  if (ends_in_memory) lines.push_back(describe_vertex(evidence, path.back()));
  return lines;
}

}  // namespace tally::detail
