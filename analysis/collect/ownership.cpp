#include "tally/analysis/collect/ownership.h"

#include <algorithm>

#include "tally/analysis/collect/objects.h"
#include "tally/analysis/collect/tracer.h"
#include "tally/analysis/holder/path.h"
#include "tally/engine/core/bytes.h"
#include "tally/engine/tensor/impl.h"

namespace tally {
namespace {

using detail::Link, detail::nobody, detail::OwnershipGraph, detail::text, detail::VertexId;

detail::LiveObjects objects_with_lines() {
  detail::LiveObjects live = detail::collect_objects();
  live.evidence.sources = detail::sources_of(keys_in(live.evidence));
  return live;
}

// "2 handles (train.cpp:57, 1 not traced)"
std::string handles_of(const OwnershipGraph& graph, VertexId id) {
  constexpr int most_named = 4;
  const int count = graph.root_count(id);
  std::string places;
  int named = 0;
  const auto handles = graph.links_from(nobody);
  auto link = std::ranges::lower_bound(handles, id, {}, &Link::to);
  for (; link != handles.end() && link->to == id && named < most_named; ++link) {
    if (detail::user_lines(link->holder).empty()) continue;
    places += (named++ > 0 ? ", " : "") + detail::short_name(detail::user_lines(link->holder)[0]);
  }
  if (named > 0) places = text(" ({}{})", places, named < count ? text(", and {} more", count - named) : "");
  return text("{} handle{}{}", count, count == 1 ? "" : "s", places);
}

// All objects from which `goal` can be reached, nearest first.
std::vector<VertexId> holders_of(const OwnershipGraph& graph, VertexId goal) {
  std::vector<std::vector<VertexId>> held_by(graph.size());
  for (const Link& link : graph.links()) {
    if (link.from != nobody) held_by[link.to].push_back(link.from);
  }
  std::vector<bool> seen(graph.size());
  std::vector<VertexId> found = {goal};
  seen[goal] = true;
  for (std::size_t next = 0; next < found.size();) {
    for (const VertexId holder : held_by[found[next++]]) {
      if (!seen[holder]) found.push_back(holder);
      seen[holder] = true;
    }
  }
  return found;
}

std::string quoted_label(const std::string& label) {
  std::string quoted = "\"";
  for (const char c : label) quoted += c == '"' || c == '\\' ? std::string{'\\', c} : std::string{c};
  return quoted + '"';
}

}  // namespace

TraceHolders::TraceHolders() : tracing_(std::make_unique<detail::Tracing>()) {}
TraceHolders::~TraceHolders() = default;

std::string why_alive(const Tensor& tensor) {
  constexpr std::size_t most_listed = 10;
  const detail::TensorImpl& self = detail::impl(tensor, "why_alive");
  const detail::LiveObjects live = objects_with_lines();
  const OwnershipGraph& graph = live.evidence.graph;
  const VertexId memory = live.find(self.storage->owner().serial());
  std::vector<VertexId> roots = holders_of(graph, memory);
  std::erase_if(roots, [&](VertexId id) { return graph.root_count(id) == 0; });

  std::string answer =
      text("The {} behind this {} is kept alive by:\n", format_bytes(graph[memory].tensor_bytes), self.describe());
  for (std::size_t i = 0; i < std::min(roots.size(), most_listed); ++i) {
    std::vector<VertexId> path = graph.path({roots[i]}, memory);
    path.pop_back();
    answer += text("  {} to {}", handles_of(graph, roots[i]), live.serials[roots[i]] == self.serial() ? "this " : "");
    const std::vector<std::string> lines = detail::describe_path(live.evidence, path);
    for (std::size_t n = 0; n < lines.size(); ++n)
      answer += (n > 0 ? std::string(2 * n + 2, ' ') + "└ " : "") + lines[n] + "\n";
  }
  if (roots.size() > most_listed) answer += text("  and {} more holders\n", roots.size() - most_listed);
  if (roots.empty()) answer += "  a cycle, which nothing else holds\n";
  if (detail::traced_stores().empty())
    answer += "To see the line of each handle, create a TraceHolders before it is stored.\n";
  return answer;
}

std::string ownership_graph() {
  const detail::Evidence evidence = objects_with_lines().evidence;
  const OwnershipGraph& graph = evidence.graph;
  std::string dot = "digraph ownership {\n  node [shape=box];\n";
  for (VertexId id = 0; id < graph.size(); ++id) {
    dot += text("  n{} [label={}];\n", id, quoted_label(detail::describe_vertex(evidence, id)));
    if (graph.root_count(id) > 0) {
      dot += text("  r{0} [shape=plaintext, label={1}];\n  r{0} -> n{0};\n", id, quoted_label(handles_of(graph, id)));
    }
    for (const Link& link : graph.links_from(id)) {
      dot += text("  n{} -> n{} [label={}];\n", id, link.to, quoted_label(link.role));
    }
  }
  return dot + "}\n";
}

}  // namespace tally
