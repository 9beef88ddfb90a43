#include "tally/analysis/holder/diagnose.h"

#include <algorithm>
#include <map>
#include <set>

#include "tally/analysis/holder/path.h"
#include "tally/engine/tensor/impl.h"

namespace tally::detail {
namespace {

class Diagnosis {
 public:
  Diagnosis(const Trace& trace, const Births& timeline, std::int64_t traced_from)
      : trace_(trace),
        graph_(trace),
        timeline_(timeline),
        traced_from_(traced_from),
        explained_(graph_.size()),
        counted_in_(graph_.size()) {}

  // Each rule marks what its findings reach, so that the next does not blame a holder that is itself being held.
  std::vector<Finding> run() {
    for (const bool strict : {true, false}) {
      strict_ = strict;
      find_cycles();
      find_lost_references();
      find_history();
      find_multiplying_holders();
      find_swelling_tensors();
      if (!findings_.empty()) break;
    }
    for (const auto& [storage, holders] : reached_by_) {
      for (const std::ptrdiff_t index : holders)
        findings_[index].shared_bytes += holders.size() > 1 ? graph_[storage].tensor_bytes : 0;
    }
    return std::move(findings_);
  }

 private:
  using Id = OwnershipGraph::Id;
  using Ids = std::vector<Id>;
  using Link = OwnershipGraph::Link;
  static constexpr Id nobody = OwnershipGraph::nobody;

  // The references that one place in the program is answerable for.
  struct Suspect {
    StackId site = 0;
    Ids held;
    std::vector<const Link*> links;
  };
  using Suspects = std::map<std::string, Suspect>;

  std::int64_t step_of(Id id) const { return timeline_.step_of(graph_[id].serial); }
  bool is_traced(Id id) const { return graph_[id].serial > timeline_.step_ends[traced_from_]; }
  const std::string& place_of(StackId site);
  void accuse(Suspects& suspects, StackId site, Id held, const Link* link = nullptr);
  bool piles_up(const Ids& held) const;
  Ids untraced_twins(const Ids& held) const;
  Id heaviest(const Ids& among, Id otherwise) const;
  void report(Cause cause, const Suspect& suspect, const Ids& freed, const Ids& path, std::string fix);

  void find_cycles();
  void find_lost_references();
  void find_history();
  void find_multiplying_holders();
  void report_holders(const Suspect& suspect);
  void find_swelling_tensors();

  const Trace& trace_;
  const OwnershipGraph graph_;
  const Births& timeline_;
  std::int64_t traced_from_;
  bool strict_ = true;
  std::vector<bool> explained_;
  std::vector<std::ptrdiff_t> counted_in_;             // the last finding that would free it, counted from 1
  std::map<Id, std::set<std::ptrdiff_t>> reached_by_;  // the findings that hold each storage of the loop
  std::map<StackId, std::string> places_;
  std::set<std::string> blamed_;
  std::vector<Finding> findings_;
};

// Stacks that differ only inside libraries are one place. Without debug information, each stack is its own.
const std::string& Diagnosis::place_of(StackId site) {
  const auto [entry, added] = places_.try_emplace(site);
  if (!added) return entry->second;
  for (const SourceLine& line : user_lines(site)) entry->second += text("{}:{} ", line.file, line.line);
  if (entry->second.empty()) entry->second = std::to_string(site);
  return entry->second;
}

void Diagnosis::accuse(Suspects& suspects, StackId site, Id held, const Link* link) {
  Suspect& suspect = suspects[place_of(site)];
  suspect.site = site;
  suspect.held.push_back(held);
  if (link) suspect.links.push_back(link);
}

// A leak has survivors from several steps, spread over the whole trace. A bounded ring has only recent ones, and a
// warm-up only early ones. If nobody fits that, several steps are enough.
bool Diagnosis::piles_up(const Ids& held) const {
  std::set<std::int64_t> steps;
  for (const Id id : held) {
    if (is_traced(id)) steps.insert(step_of(id));
  }
  if (steps.size() < (strict_ ? 3U : 2U)) return false;
  std::int64_t widest_gap = 1, previous = *steps.begin();
  for (const std::int64_t step : steps) widest_gap = std::max(widest_gap, step - std::exchange(previous, step));
  const bool spread = 4 * widest_gap <= 3 * (*steps.rbegin() - *steps.begin());  // not recent ones and a stray
  return !strict_ || (spread && *steps.begin() - traced_from_ <= widest_gap + 1 &&
                      timeline_.steps() - *steps.rbegin() <= 2 * widest_gap);
}

// What the same holder took before tracing began: objects of the same description with an unexplained reference, and
// no more of them a step.
Diagnosis::Ids Diagnosis::untraced_twins(const Ids& held) const {
  std::map<std::int64_t, int> per_step;
  std::set<std::string> descriptions;
  int most = 0;
  for (const Id id : held) {
    if (!is_traced(id)) continue;
    most = std::max(most, ++per_step[step_of(id)]);
    if (descriptions.size() < 1000) descriptions.insert(graph_[id].object->describe());
  }
  Ids twins;
  for (Id id = 0; id < graph_.size(); ++id) {
    if (is_traced(id) || graph_[id].unexplained() <= 0 || step_of(id) == 0) continue;
    if (descriptions.contains(graph_[id].object->describe()) && ++per_step[step_of(id)] <= most) twins.push_back(id);
  }
  return twins;
}

// The largest storage or, where there is none, the last of the list.
Diagnosis::Id Diagnosis::heaviest(const Ids& among, Id otherwise) const {
  Id best = otherwise;
  for (const Id id : among) {
    if (graph_[id].tensor_bytes > graph_[best].tensor_bytes || graph_[best].tensor_bytes == 0) best = id;
  }
  return best;
}

void Diagnosis::report(Cause cause, const Suspect& suspect, const Ids& freed, const Ids& path, std::string fix) {
  blamed_.insert(place_of(suspect.site));

  // One line that is reached through several callers is one finding, and so are all of a cause whose lines are unknown.
  const std::vector<SourceLine>& lines = user_lines(suspect.site);
  auto finding = std::find_if(findings_.begin(), findings_.end(), [&](const Finding& other) {
    return other.cause == cause && other.lines.empty() == lines.empty() &&
           (lines.empty() || (other.lines[0].line == lines[0].line && other.lines[0].file == lines[0].file));
  });
  if (finding == findings_.end()) {
    finding = findings_.insert(
        finding,
        {.cause = cause, .lines = lines, .path = describe_path(graph_, path, timeline_), .fix = std::move(fix)});
  }
  for (const Id id : graph_.reach(suspect.held)) {
    explained_[id] = explained_[id] || is_traced(id);
    if (graph_[id].tensor_bytes > 0 && is_traced(id)) reached_by_[id].insert(finding - findings_.begin());
  }
  for (const Id id : freed) {
    const std::ptrdiff_t number = 1 + (finding - findings_.begin());
    if (std::exchange(counted_in_[id], number) == number) continue;
    finding->tensor_bytes += graph_[id].tensor_bytes;
    finding->host_bytes += graph_[id].host_bytes;
    ++finding->objects;
  }
}

void Diagnosis::find_cycles() {
  // An object with a reference that nothing explains is a root, so no cycle is claimed falsely.
  std::vector<bool> rooted(graph_.size());
  for (const Id id : graph_.reach(graph_.roots())) rooted[id] = true;
  Ids garbage;
  for (Id id = 0; id < graph_.size(); ++id) {
    if (!rooted[id]) garbage.push_back(id);
  }
  const Ids component = graph_.components(garbage);

  // The closing link is the last that was stored, and the user's own rather than the engine's.
  const auto guilt = [&](const Link* link) {
    return std::pair(graph_[link->from].kind == ObjectKind::user || graph_[link->from].kind == ObjectKind::hook,
                     link->order);
  };
  std::map<Id, const Link*> closing;
  for (const Id id : garbage) {
    explained_[id] = true;
    for (const Link& link : graph_.links_from(id)) {
      if (!link.site || component[link.to] != component[id]) continue;
      const Link*& best = closing[component[id]];
      if (!best || guilt(&link) > guilt(best)) best = &link;
    }
  }
  Suspects suspects;
  for (const auto& [number, link] : closing) accuse(suspects, link->site, link->to, link);

  for (const auto& [place, suspect] : suspects) {
    if (!piles_up(suspect.held)) continue;
    Ids starts = untraced_twins(suspect.held), freed;
    starts.insert(starts.end(), suspect.held.begin(), suspect.held.end());
    std::vector<bool> reached(graph_.size());
    for (const Id id : graph_.reach(starts)) reached[id] = true;
    // Whatever they reach goes with them, unless another root reaches it too.
    Ids others = graph_.roots();
    std::erase_if(others, [&](Id id) { return reached[id] && step_of(id) > 0 && !is_traced(id); });
    for (const Id id : graph_.reach(others)) reached[id] = false;
    for (Id id = 0; id < graph_.size(); ++id) {
      if (reached[id]) freed.push_back(id);
    }
    const Link& link = *suspect.links.front();
    const ObjectKind owner = graph_[link.from].kind;
    report(Cause::cycle, suspect, freed, graph_.path({link.to}, link.from),
           owner == ObjectKind::hook ? "capture a detach() of the tensor there, or remove the hook when it has run."
           : graph_[link.to].kind == ObjectKind::tensor
               ? "store a detach() of the tensor there or, in a Function, use save_for_backward."
               : "make that link a raw pointer, or reset it when you are done.");
  }
}

void Diagnosis::find_lost_references() {
  Suspects suspects;
  for (Id id = 0; id < graph_.size() && is_traced(id); ++id) {
    const bool users_can_hold = graph_[id].kind == ObjectKind::tensor || graph_[id].kind == ObjectKind::user;
    if (users_can_hold && graph_[id].unexplained() > 0) accuse(suspects, noted_site(*graph_[id].object), id);
  }
  for (const auto& [place, suspect] : suspects) {
    if (!piles_up(suspect.held)) continue;
    Ids dropped = untraced_twins(suspect.held);
    dropped.insert(dropped.end(), suspect.held.begin(), suspect.held.end());
    // An untraced twin's members were not seen either, so its share is added from those that were.
    const Id newest = suspect.held.front();
    const Ids its_own = graph_.freed_without({newest});
    Ids members;
    for (const Id id : suspect.held) {
      for (const Link& link : graph_.links_from(id)) members.push_back(link.to);
    }
    if (graph_[newest].kind == ObjectKind::user) {
      for (const Id twin : untraced_twins(members)) dropped.push_back(twin);
    }
    report(Cause::lost_reference, suspect, graph_.freed_without(dropped),
           graph_.path({newest}, heaviest(its_own, newest)),
           "keep it in a Ref, or hand the raw pointer back to Ref::adopt.");
  }
}

void Diagnosis::find_history() {
  Suspects suspects;
  for (const Trace::Carry& carry : trace_.carries) {
    if (const Id node = graph_.find(carry.node); node != nobody) accuse(suspects, carry.site, node);
  }
  for (auto& [place, suspect] : suspects) {
    if (!piles_up(suspect.held)) continue;
    // The tensors that carry it now, whether they were stored there or written there.
    std::vector<bool> carrier(graph_.size()), in_chain(graph_.size());
    for (const Link& link : graph_.links())
      carrier[link.to] = carrier[link.to] || (link.site && place_of(link.site) == place);
    Ids carriers;
    for (Id id = 0; id < graph_.size(); ++id) {
      if (graph_[id].kind != ObjectKind::tensor) continue;
      const StackId written = noted_site(*graph_[id].object);
      carrier[id] = carrier[id] || (written && place_of(written) == place);
      if (carrier[id]) carriers.push_back(id);
    }
    suspect.held.insert(suspect.held.begin(), carriers.begin(), carriers.end());
    Id oldest = suspect.held.front();
    for (const Id id : graph_.reach(suspect.held)) {
      in_chain[id] = graph_[id].is_history;
      if (in_chain[id] && step_of(id) > 0 && (id > oldest || !graph_[oldest].is_history)) oldest = id;
    }
    for (const Trace::Carry& carry : trace_.carries) {
      if (const Id node = graph_.find(carry.node); node != nobody && in_chain[node])
        blamed_.insert(place_of(carry.site));
    }
    // Detaching there would have left no link from one step to an earlier one.
    const Ids freed = graph_.freed_without({}, [&](const Link& link) {
      if (link.from == nobody || !in_chain[link.to]) return false;
      return carrier[link.from] ||
             (graph_[link.from].kind == ObjectKind::node && step_of(link.from) > step_of(link.to));
    });
    const Ids path = graph_.path({suspect.held.front()}, oldest);
    const bool is_gradient = std::any_of(graph_.links().begin(), graph_.links().end(), [&](const Link& link) {
      return carrier[link.to] && link.from != nobody && graph_[link.from].kind == ObjectKind::tensor;
    });
    report(Cause::history, suspect, freed, path.empty() ? Ids{suspect.held.front()} : path,
           is_gradient
               ? "call zero_grad() every step, or take the gradient with grad(), which accumulates nothing."
               : "detach() what is stored or added there, or use item() or NoGrad. Gradients then stop at the step.");
  }
}

void Diagnosis::find_multiplying_holders() {
  // First the holders that lie outside all that piles up, then links within it, as in a list of counted objects.
  for (const bool within : {false, true}) {
    Suspects suspects;
    for (const Link& link : graph_.links()) {
      const bool owned = link.from != nobody;
      if (!link.site || step_of(link.to) == 0 || (owned && explained_[link.from])) continue;
      // A store with no line of the user's, as a future's is, goes to the line that made the reference.
      const bool in_library = user_lines(link.site).empty() && !user_lines(link.made_at).empty();
      if ((owned && is_traced(link.from)) == within)
        accuse(suspects, in_library ? link.made_at : link.site, link.to, &link);
    }
    // A line that only moves about what a guilty line stored, as a sort does, is no second leak.
    for (auto& [place, suspect] : suspects) {
      const StackId origin = suspect.links.empty() ? 0 : suspect.links.front()->moved_from;
      const auto storer = origin && place_of(origin) != place ? suspects.find(place_of(origin)) : suspects.end();
      if (storer == suspects.end() || storer->second.held.empty()) continue;
      // A ring that hands its oldest on is bounded, and keeps only what is newer than all that it has handed on.
      const Ids& stored = storer->second.held;
      const bool mingled =
          stored.size() >= suspect.held.size() / 2 && std::ranges::max(stored) > std::ranges::min(suspect.held);
      if (!mingled && !piles_up(stored)) continue;
      for (const Link* link : std::exchange(suspect, {}).links) accuse(suspects, origin, link->to, link);
    }
    // One that reaches more may hold the others.
    std::multimap<std::size_t, Suspect*, std::greater<>> by_reach;
    for (auto& [place, suspect] : suspects) {
      if (!blamed_.contains(place) && piles_up(suspect.held))
        by_reach.emplace(graph_.reach(suspect.held).size(), &suspect);
    }
    for (const auto& [reach, suspect] : by_reach) {
      const auto held_itself = [&](const Link* link) { return link->from != nobody && explained_[link->from]; };
      if (2 * std::ranges::count_if(suspect->links, held_itself) < std::ssize(suspect->links)) report_holders(*suspect);
    }
  }
}

void Diagnosis::report_holders(const Suspect& suspect) {
  const std::set<const Link*> cut(suspect.links.begin(), suspect.links.end());
  Ids twins = untraced_twins(suspect.held);
  const Ids freed = graph_.freed_without(twins, [&](const Link& link) { return link.site && cut.contains(&link); });

  // The path is shown for one holder of middle age, which nothing else in the step still holds.
  Ids by_age = suspect.held;
  std::sort(by_age.begin(), by_age.end());
  const Id sample = by_age[by_age.size() / 2];
  Ids own = graph_.reach({sample});
  std::erase_if(own, [&](Id id) { return step_of(id) != step_of(sample); });

  // A handle in a map or a std::function looks like a root, even where its owner is among what it holds.
  const auto owner = std::ranges::find(own, ObjectKind::user, [&](Id id) { return graph_[id].kind; });
  const std::string hidden_cycle =
      owner == own.end() ? ""
                         : text(" If that place belongs to the {} that it holds, this is a cycle: see list_edges.",
                                graph_[*owner].object->describe());

  bool has_graph = false;
  std::int64_t stored = 0, graph_bytes = 0, pinned = 0, viewed = 0;
  std::set<const Storage*> storages;
  for (const Id id : graph_.reach(suspect.held)) {
    if (!is_traced(id)) continue;
    has_graph |= graph_[id].is_history;
    stored += graph_[id].tensor_bytes;
    graph_bytes += graph_[id].is_history ? graph_[id].host_bytes : 0;
    if (graph_[id].kind != ObjectKind::tensor) continue;
    const auto& tensor = static_cast<const TensorImpl&>(*graph_[id].object);
    const Storage& storage = tensor.storage->owner();
    if (storage.serial() <= timeline_.step_ends[traced_from_]) continue;
    viewed += product(tensor.layout.sizes) * static_cast<std::int64_t>(element_size(tensor.dtype));
    if (storages.insert(&storage).second) pinned += static_cast<std::int64_t>(storage.owned_bytes());
  }

  if (graph_bytes > stored) std::erase_if(own, [&](Id id) { return !graph_[id].is_history; });  // the graph is the bulk
  const Ids path = graph_.path({sample}, heaviest(own, sample));
  if (graph_[sample].kind == ObjectKind::hook) {
    report(has_graph ? Cause::kept_graphs : Cause::kept_tensors, suspect, freed, path,
           "register the hook once, outside the loop, or remove() it through its handle.");
  } else if (2 * (pinned - viewed) > stored + graph_bytes) {
    report(Cause::pinned_view, suspect, freed, path,
           has_graph ? "store its detach().clone() there, which is only as large as the view."
                     : "store its clone() there, which is only as large as the view.");
  } else if (has_graph) {
    report(Cause::kept_graphs, suspect, freed, path,
           "store its item() or detach() there, or compute it under NoGrad." + hidden_cycle);
  } else {
    report(Cause::kept_tensors, suspect, freed, path,
           "let go of the old ones that are stored there, or store plain numbers." + hidden_cycle);
  }
}

// One holder whose tensor is replaced by a larger one, as in `log = cat({log, x})`.
void Diagnosis::find_swelling_tensors() {
  for (const Link& link : graph_.links()) {
    if (!link.site || std::ranges::count(trace_.swelling, link.site) == 0 || blamed_.contains(place_of(link.site)))
      continue;
    const Ids freed = graph_.freed_without({link.to});
    report(Cause::kept_tensors, {link.site, {link.to}, {}}, freed, graph_.path({link.to}, heaviest(freed, link.to)),
           "bound or clear the tensor stored there, which is larger every time.");
  }
}

}  // namespace

std::vector<Finding> diagnose_objects(const Trace& trace, const Births& timeline, std::int64_t traced_from) {
  return Diagnosis(trace, timeline, traced_from).run();
}

}  // namespace tally::detail
