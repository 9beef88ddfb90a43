// Asks each cause in turn, and merges their leaks into findings.
#include "tally/analysis/holder/diagnose.h"

#include "tally/analysis/holder/causes.h"
#include "tally/analysis/holder/path.h"

namespace tally::detail {
namespace {

Leaks find_leaks(const Evidence& evidence) {
  Leaks leaks;
  Explained explained(evidence);
  const auto add = [&](Leaks found) {
    for (Leak& leak : found) explained.add(leaks.emplace_back(std::move(leak)));
  };
  add(find_cycles(evidence));
  add(find_lost_references(evidence));
  add(find_histories(evidence));
  add(find_growing_containers(evidence, explained));
  add(find_swelling_tensors(evidence, explained));
  return leaks;
}

// One line that is reached through several callers is one finding, and so are all of a cause whose lines are unknown.
Leaks merged_by_line(Leaks leaks, const SourceTable& sources) {
  const auto line_of = [&](const Leak& leak) {
    const std::vector<SourceLine>& lines = sources.lines(leak.holder);
    return lines.empty() ? std::pair(sources.name(leak.holder), 0) : std::pair(lines[0].file, lines[0].line);
  };
  Leaks merged;
  for (Leak& leak : leaks) {
    const auto same = std::ranges::find_if(
        merged, [&](const Leak& other) { return other.cause == leak.cause && line_of(other) == line_of(leak); });
    if (same == merged.end()) {
      merged.push_back(std::move(leak));
    } else {
      same->held.insert(same->held.end(), leak.held.begin(), leak.held.end());
      same->freed.insert(same->freed.end(), leak.freed.begin(), leak.freed.end());
    }
  }
  return merged;
}

Diagnosis diagnosis_of(const Leak& leak, const Evidence& evidence) {
  const OwnershipGraph& graph = evidence.graph;
  Finding finding = {.cause = leak.cause,
                     .lines = evidence.sources.lines(leak.holder),
                     .path = describe_path(evidence, leak.path),
                     .step = evidence.steps};
  std::vector<bool> counted(graph.size());
  for (const VertexId id : leak.freed) {
    if (counted[id]) continue;
    counted[id] = true;
    finding.tensor_bytes += graph[id].tensor_bytes;
    finding.host_bytes += graph[id].host_bytes;
    ++finding.objects;
  }
  return {std::move(finding), leak.fix, leak.possible_owner == nobody ? "" : graph.label(leak.possible_owner)};
}

}  // namespace

Explained::Explained(const Evidence& evidence) : evidence_(evidence), objects_(evidence.graph.size()) {
  for (const VertexId id : unreachable(evidence.graph)) objects_[id] = true;
}

void Explained::add(const Leak& leak) {
  places_.insert(evidence_.sources.place(leak.holder));
  places_.insert(leak.accounts_for.begin(), leak.accounts_for.end());
  for (const VertexId id : evidence_.graph.reach(leak.held)) objects_[id] = objects_[id] || evidence_.is_traced(id);
}

std::vector<Diagnosis> diagnose_objects(Evidence evidence) {
  Leaks leaks = find_leaks(evidence);
  if (leaks.empty()) {
    evidence.lenient = true;
    leaks = find_leaks(evidence);
  }
  std::vector<Diagnosis> found;
  std::map<VertexId, std::vector<std::size_t>> holders;  // the findings that hold each storage of the loop
  for (const Leak& leak : merged_by_line(std::move(leaks), evidence.sources)) {
    for (const VertexId id : evidence.graph.reach(leak.held)) {
      if (evidence.graph[id].tensor_bytes > 0 && evidence.is_traced(id)) holders[id].push_back(found.size());
    }
    found.push_back(diagnosis_of(leak, evidence));
  }
  for (const auto& [storage, indices] : holders) {
    if (indices.size() < 2) continue;
    for (const std::size_t index : indices) found[index].finding.shared_bytes += evidence.graph[storage].tensor_bytes;
  }
  return found;
}

}  // namespace tally::detail
