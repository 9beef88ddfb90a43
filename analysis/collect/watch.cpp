#include "tally/analysis/collect/watch.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "tally/analysis/collect/advice.h"
#include "tally/analysis/collect/objects.h"

namespace tally::detail {
namespace {
constexpr std::int64_t shortest_round = 64;
}

Watch::Watch(const GrowthOptions& options, std::optional<std::int64_t> last_step)
    : options_(options), last_step_(last_step) {
  check_options("check_growth", options);
}

void Watch::step() {
  sampler_.step(round_ && round_->measuring);
  if (options_.trace) steer_tracing();
}

// These two are only a suspicion, from the latter half of the steps so far. A wrong one costs time and nothing else.
bool Watch::ledger_has_risen() const {
  const MemorySample &then = sampler_.readings()[(steps() - 1) / 2].all, &now = sampler_.readings().back().all;
  return now.objects > then.objects || now.tensor_bytes > then.tensor_bytes;
}

bool Watch::heap_has_risen() const {
  const MemorySample &then = sampler_.readings()[(steps() - 1) / 2].all, &now = sampler_.readings().back().all;
  const std::int64_t span = steps() / 2, rise = now.foreign_bytes.value_or(0) - then.foreign_bytes.value_or(0);
  return static_cast<double>(rise) > options_.foreign_floor * static_cast<double>(span) +
                                         slack_per_object * static_cast<double>(now.objects - then.objects);
}

// A check of known length traces from the first suspicion in its latter part to its end. A monitor traces one round on
// suspicion, and further ones, ever more rarely, while the loop is judged to grow.
void Watch::steer_tracing() {
  if (round_) {
    if (round_->measuring)
      round_->measured_rise += sampler_.readings().back().all.foreign_bytes.value_or(0) - round_->heap_before;
    const std::int64_t traced = steps() - round_->from;
    const bool ends = steps() == round_->until;
    if (!last_step_ && (ends || (traced >= 4 && std::has_single_bit(static_cast<std::uint64_t>(traced))))) {
      sampler_.discount_heap_of([&] {
        if (std::vector<Finding> found = diagnose(rates()); !found.empty()) findings_ = std::move(found);
      });
    }
    if (ends) round_.reset();
  } else if (steps() >= std::max<std::int64_t>(3, next_round_) && (ledger_has_risen() || heap_has_risen())) {
    const bool due = last_step_ ? *last_step_ - steps() <= std::max(shortest_round, *last_step_ / 2)
                                : next_round_ == 0 || grows(rates());
    if (due) round_.emplace(steps(), last_step_ ? -1 : steps() + std::max(shortest_round, steps() / 2));
    if (!last_step_) next_round_ = due ? 2 * round_->until : steps() + steps() / 8;
  }
  if (round_) round_->measuring = round_->tracing.next_step(heap_has_risen());
  if (round_ && round_->measuring) round_->heap_before = sampler_.heap().value_or(0);
}

std::vector<Finding> Watch::diagnose(const GrowthRates& rates) const {
  if (!round_ || !grows(rates)) return {};
  const Trace trace = current_trace();
  std::vector<Finding> found;
  if (rates.tensor_bytes + rates.graph_nodes + rates.objects > 0) {
    Evidence evidence = collect_objects(trace, sampler_.births()).evidence;
    evidence.traced_from = round_->from;
    for (Diagnosis& each : diagnose_objects(std::move(evidence))) found.push_back(with_advice(std::move(each)));
  }
  if (const double rate = rates.foreign_bytes.value_or(0); rate > 0) {
    // Leaked objects drag heap along, in their containers and captures. Only much more than that is a second leak.
    constexpr double baggage_per_object = 256;
    const bool dragged = !found.empty() && rate < baggage_per_object * rates.objects;
    SourceTable sources;
    for (const HeapRise& rise : trace.heap) resolve(rise.site, sources);
    const std::int64_t total = std::llround(rate * static_cast<double>(steps()));
    for (Diagnosis& each : diagnose_heap(trace.heap, sources, round_->measured_rise, total)) {
      if (!dragged || !each.finding.operation.empty()) found.push_back(with_advice(std::move(each)));
    }
  }
  for (Finding& finding : found) finding.step = steps();
  std::ranges::stable_sort(found, std::greater(),
                           [](const Finding& each) { return each.tensor_bytes + each.host_bytes; });
  return found;
}

GrowthReport Watch::report(bool cut_short) const {
  Results results = sampler_.measurements(cut_short);
  results.per_step = rates();
  results.conclusive = is_conclusive(steps(), options_);
  // A round that has only just begun knows less than the one before.
  if (findings_.empty() || (round_ && steps() - round_->from >= 4)) results.findings = diagnose(results.per_step);
  if (results.findings.empty() && grows(results.per_step)) results.findings = findings_;
  return GrowthReport(std::move(results));
}

}  // namespace tally::detail
