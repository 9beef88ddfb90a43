// Asks each cause in turn, and merges their leaks into findings.
#include "tally/analysis/holder/diagnose.h"

#include "tally/analysis/holder/causes.h"
#include "tally/analysis/holder/path.h"

namespace tally::detail {
namespace {

Leaks find_leaks(const Evidence& evidence, const Pile& pile) {
  Leaks leaks;
  Explained explained(evidence);
  const auto add = [&](Leaks found) {
    for (Leak& leak : found) explained.add(leaks.emplace_back(std::move(leak)));
  };
  add(find_cycles(evidence, pile));
  add(find_lost_references(evidence, pile));
  add(find_histories(evidence, pile));
  add(find_growing_containers(evidence, pile, explained));
  add(find_swelling_tensors(evidence, explained));
  return leaks;
}

void add_to(Leak& whole, const Leak& part) {
  whole.held.insert(whole.held.end(), part.held.begin(), part.held.end());
  whole.cut.insert(whole.cut.end(), part.cut.begin(), part.cut.end());
  whole.dropped.insert(whole.dropped.end(), part.dropped.begin(), part.dropped.end());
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
      add_to(*same, leak);
    }
  }
  return merged;
}

// How high the ramping families among these objects pile up.
GraphRamp ramp_among(const Evidence& evidence, const VertexIds& objects) {
  std::set<FamilyId> families;
  for (const VertexId id : objects) {
    if (evidence.suspicion_of(id).ramp.graph_nodes > 0) families.insert(evidence.graph[id].family);
  }
  GraphRamp sum;
  for (const FamilyId family : families) sum = added(sum, evidence.suspicions[family].ramp);
  return sum;
}

// `freed_by_all` is what would go if every leak were fixed, where there are several.
Diagnosis diagnosis_of(const Leak& leak, const Evidence& evidence, std::vector<bool> freed_by_all) {
  const OwnershipGraph& graph = evidence.graph;
  Diagnosis diagnosis = {{.cause = leak.cause,
                          .lines = evidence.sources.lines(leak.holder),
                          .path = describe_path(evidence, leak.path),
                          .step = evidence.steps},
                         leak.fix};
  Finding& finding = diagnosis.finding;
  for (const VertexId id : graph.freed_without(leak.dropped, leak.cut)) {
    finding.tensor_bytes += graph[id].tensor_bytes;
    finding.host_bytes += graph[id].host_bytes;
    ++finding.objects;
    freed_by_all[id] = false;
  }
  const VertexIds reached = graph.reach(leak.held);
  for (const VertexId id : reached) {
    finding.shared_bytes += freed_by_all[id] ? graph[id].tensor_bytes : 0;
    finding.shared_host_bytes += freed_by_all[id] ? graph[id].host_bytes : 0;
  }
  finding.ramp = ramp_among(evidence, reached);
  if (leak.cause == Cause::cycle && !leak.path.empty()) diagnosis.closed_by = graph.label(leak.path.back());

  if (const VertexId owner = leak.possible_owner; owner != nobody && graph[owner].kind == VertexKind::hook) {
    const std::vector<SourceLine>& lines = evidence.sources.lines(graph[owner].site);
    finding.possible_cycle = lines.empty() ? SourceLine() : lines[0];
  } else if (owner != nobody) {
    diagnosis.possible_owner = graph.label(owner);
  }
  return diagnosis;
}

}  // namespace

Explained::Explained(const Evidence& evidence) : evidence_(evidence), objects_(evidence.graph.size()) {
  for (const VertexId id : unreachable(evidence.graph)) objects_[id] = true;
}

void Explained::add(const Leak& leak) {
  places_.insert(evidence_.sources.place(leak.holder));
  for (const VertexId id : evidence_.graph.reach(leak.held))
    objects_[id] = objects_[id] || evidence_.is_from_the_loop(id);
}

std::vector<Diagnosis> diagnose_objects(const Evidence& evidence) {
  Leaks leaks = find_leaks(evidence, Pile(evidence, false));
  if (leaks.empty()) leaks = find_leaks(evidence, Pile(evidence, true));
  leaks = merged_by_line(std::move(leaks), evidence.sources);
  Leak all = {};
  for (std::size_t i = 0; leaks.size() > 1 && i < leaks.size(); ++i) add_to(all, leaks[i]);
  const std::vector<bool> freed_by_all = evidence.graph.mask(evidence.graph.freed_without(all.dropped, all.cut));
  std::vector<Diagnosis> found;
  for (const Leak& leak : leaks) found.push_back(diagnosis_of(leak, evidence, freed_by_all));
  return found;
}

}  // namespace tally::detail
