#include "tally/analysis/collect/watch.h"

#include <algorithm>

#include "tally/analysis/collect/advice.h"

namespace tally::detail {
namespace {

const GrowthOptions& checked(const GrowthOptions& options) {
  check_options("check_growth", options);
  return options;
}

bool is_at_same_place(const Finding& a, const Finding& b) {
  return a.lines.empty() || b.lines.empty() ? a.lines.empty() == b.lines.empty() && a.cause == b.cause
                                            : a.lines[0].file == b.lines[0].file && a.lines[0].line == b.lines[0].line;
}

Trend sum_of(std::span<const NativePile> piles) {
  if (piles.empty()) return {};
  Trend sum = {.grows = true, .rises = fewest_rises, .since = piles[0].since, .began_late = piles[0].began_late};
  for (const NativePile& pile : piles) sum.rate += pile.rate;
  return sum;
}

void add_heap_findings(std::span<const NativePile> piles, const GrowthRates& rates, double floor, std::int64_t steps,
                       std::vector<Finding>& found) {
  if (rates.foreign_bytes.value_or(0) == 0) return;
  // Leaked objects drag heap along, in their containers and captures. Only much more than that is a second leak.
  constexpr double baggage_per_object = 256;
  const double baggage = found.empty() ? 0 : baggage_per_object * rates.objects;
  for (const NativePile& pile : piles) {
    // Where only their sum passes the floor, the largest stands for all.
    if (found.empty() || pile.rate > std::max(floor, pile.operation.empty() ? baggage : 0))
      found.push_back(with_advice(diagnosis_of(pile, steps)));
  }
}

}  // namespace

Watch::Watch(const GrowthOptions& options) : options_(checked(options)), sampler_(options) {}

void Watch::step() {
  const Unrecorded own;
  const std::span<const FamilyId> changed = sampler_.step();
  if (!options_.trace) return;
  copies_.resize(sampler_.series().census.families().size());
  if (std::ranges::any_of(changed, [&](FamilyId id) { return wants_copy(id); }) && copy_budget_.allows_one())
    sampler_.heap().book([&] { copy_graph(); });
}

// A copy costs as much as a walk over all that is alive. So a family gets one each time that it has doubled, until a
// longer wait can tell nothing new, and one more at the top of a ramp.
bool Watch::wants_copy(FamilyId id) const {
  constexpr std::int64_t first = 3, last = 2048;  // rises
  const Family& family = sampler_.series().census.families()[id];
  const std::int64_t rises = family.floor.rises(), had = copies_[id].rises, top = family.unused_pile.rises;
  if (family.kind == FamilyKind::node && top > 0 && rises == top && had + had / 8 < top) return true;
  return rises >= std::max(first, 2 * had) && had < last;
}

void Watch::copy_graph() {
  const auto evidence = std::make_shared<const Evidence>(collect_objects(sampler_.births()).evidence);
  const std::span<const Family> families = sampler_.series().census.families();
  for (FamilyId id = 0; id < families.size(); ++id) {
    const std::int64_t rises = families[id].floor.rises();
    if (rises > copies_[id].rises) copies_[id] = {evidence, families[id].count, rises};
  }
}

std::vector<Finding> Watch::find_holders(const Judgement& judgement) const {
  std::vector<Finding> found;
  const auto diagnose = [&](Evidence evidence) {
    evidence.suspicions = judgement.families;
    evidence.sources = sources_of(keys_in(evidence));
    const auto known = std::ssize(found);
    for (Diagnosis& each : diagnose_objects(evidence)) {
      const auto is_same = [&](const Finding& other) { return is_at_same_place(other, each.finding); };
      const auto same = std::find_if(found.begin(), found.begin() + known, is_same);
      if (same == found.begin() + known) {
        found.push_back(with_advice(std::move(each)));
      } else if (each.finding.objects > same->objects) {
        *same = with_advice(std::move(each));
      }
    }
  };
  if (std::ranges::none_of(judgement.families, [](const Suspicion& each) { return static_cast<bool>(each); }))
    return found;
  diagnose(collect_objects(sampler_.births()).evidence);

  // A ramp may have stood higher than it does now, and the holder of a leak may be gone.
  const bool holders_are_gone = found.empty();
  const std::span<const Family> families = sampler_.series().census.families();
  std::vector<const Evidence*> done;
  for (FamilyId id = 0; id < copies_.size(); ++id) {
    const Evidence* copy = copies_[id].evidence.get();
    const bool stood_higher = !judgement.families[id].grows && copies_[id].count > families[id].count;
    if (!judgement.families[id] || !copy || !(holders_are_gone || stood_higher) || std::ranges::count(done, copy) > 0)
      continue;
    done.push_back(copy);
    diagnose(*copy);
  }
  return found;
}

GrowthReport Watch::report(bool cut_short) const {
  const Unrecorded own;
  Results results = sampler_.measurements(cut_short);
  const std::int64_t steps = sampler_.series().census.steps();
  const bool tensors_are_level = !sampler_.series().live.count_trend(steps, 0).grows;
  const std::vector<NativePile> piles = sampler_.heap().piles(steps, tensors_are_level, results.notes);
  Judgement judgement = judge(sampler_.series(), options_, sum_of(piles));
  if (options_.trace) {
    results.findings = find_holders(judgement);
    add_heap_findings(piles, judgement.rates, options_.foreign_floor, steps, results.findings);
  }
  results.conclusive = is_conclusive(steps, options_);
  return make_report(std::move(judgement), std::move(results));
}

}  // namespace tally::detail
