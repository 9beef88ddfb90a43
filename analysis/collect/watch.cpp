#include "tally/analysis/collect/watch.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "tally/analysis/collect/frames.h"
#include "tally/analysis/collect/heap.h"
#include "tally/analysis/growth/floor.h"
#include "tally/analysis/holder/diagnose.h"
#include "tally/engine/core/ledger.h"
#include "tally/engine/tensor/storage.h"

namespace tally::detail {
namespace {

// Each leaked object costs a little heap that the ledger cannot see: malloc's slack, and its place in a container.
constexpr double slack_per_object = 48;
constexpr std::int64_t shortest_round = 64;

}  // namespace

Watch::Watch(const GrowthOptions& options, std::optional<std::int64_t> last_step)
    : options_(options), last_step_(last_step), births_{{Registry::last_serial()}} {
  if (options.warmup.value_or(0) < 0) fail("check_growth", "expected a warmup of 0 or more, got {}", *options.warmup);
  if (!(options.foreign_floor >= 0)) {
    fail("check_growth", "expected a foreign_floor of 0 or more, got {}", options.foreign_floor);
  }
  for (const Device device : devices_in_use()) runtime(device).allocator.take_watermark();
  timeline_.add(take_frame(0));
}

void Watch::require_enough(const char* operation, std::int64_t steps) const {
  const std::int64_t needed = std::max(GrowthReport::fewest_steps, options_.warmup.value_or(0) + 2 * floor_windows);
  if (steps >= needed) return;
  fail(operation, "expected at least {} steps to judge growth{}, got {}", needed,
       options_.warmup ? text(" after a warmup of {}", *options_.warmup) : "", steps);
}

void Watch::step() {
  births_.step_ends.push_back(Registry::last_serial());
  sample();
  if (options_.trace) steer_tracing();
}

MemorySample Watch::without_the_young(MemorySample sample) const {
  const std::uint64_t last_old = births_.step_ends[std::max<std::int64_t>(births_.steps() - 2, 0)];
  Registry::for_each([&](const Object& object) {
    if (object.serial() <= last_old) return false;
    --sample.objects;
    if (object.kind() == ObjectKind::node) --sample.graph_nodes;
    if (object.kind() == ObjectKind::storage) {
      sample.tensor_bytes -= static_cast<std::int64_t>(static_cast<const Storage&>(object).owned_bytes());
    }
    return true;
  });
  return sample;
}

std::optional<std::int64_t> Watch::heap() const {
  const std::optional<std::int64_t> bytes = foreign_heap_bytes();
  return bytes ? std::optional(*bytes - own_heap_) : std::nullopt;
}

void Watch::sample() {
  MemorySample now;
  CachingAllocator::Levels highest;
  for (const Device device : devices_in_use()) {
    CachingAllocator& allocator = runtime(device).allocator;
    const CachingAllocator::Levels mark = allocator.take_watermark(), level = allocator.levels();
    now.tensor_bytes += level.requested;
    now.reserved_bytes += level.reserved;
    highest.requested += mark.requested;
    highest.reserved += mark.reserved;
  }
  peak_ = {std::max(peak_.requested, highest.requested), std::max(peak_.reserved, highest.reserved)};
  const Ledger books = ledger();
  now.graph_nodes = books[ObjectKind::node].count;
  now.objects = books.objects();
  // A reading walks every free chunk, and a long leak leaves many. So each doubling of a long run gets 1,024 readings.
  const auto stride = static_cast<std::int64_t>(std::bit_floor(std::max<std::size_t>(readings_.size() / 1024, 1)));
  const bool due = (steps() + 1) % stride == 0 || (round_ && round_->weighing);
  now.foreign_bytes = due ? heap() : readings_.back().all.foreign_bytes;
  readings_.push_back({now, without_the_young(now)});
  timeline_.note_peak(highest.requested);
  if (!timeline_.wants(steps())) return;
  timeline_.add(take_frame(steps()));
  // Frames are tallied, but malloc's slack on their many small lists is not. One is only taken when a reading is due.
  own_heap_ += heap().value_or(0) - now.foreign_bytes.value_or(0);
}

GrowthReport Watch::judge() const {
  GrowthReport report;
  for (const Reading& reading : readings_) report.samples_.push_back(reading.all);
  const std::int64_t warmup = std::min(steps(), options_.warmup.value_or((steps() + 5) / 6));
  const auto rise = [&](auto value_of, double least = 0) {
    std::vector<std::int64_t> series;
    for (std::int64_t step = warmup; step < steps(); ++step) series.push_back(value_of(readings_[step]));
    return floor_rise(series, least);
  };
  const auto ledger_rise = [&](std::int64_t MemorySample::*field) {
    const double of_all = rise([&](const Reading& reading) { return reading.all.*field; });
    return of_all > 0 ? of_all : rise([&](const Reading& reading) { return reading.survivors.*field; });
  };

  GrowthRates& rates = report.per_step_;
  rates.tensor_bytes = ledger_rise(&MemorySample::tensor_bytes);
  rates.graph_nodes = ledger_rise(&MemorySample::graph_nodes);
  rates.objects = ledger_rise(&MemorySample::objects);
  // A graph that builds up, is let go once and builds up again is truncated backpropagation with a long period. The
  // gradients that its first backward leaves would make a rising floor of it.
  const auto nodes = [&](std::int64_t step) { return readings_[step].all.graph_nodes; };
  std::int64_t graph_falls = 0;
  for (std::int64_t step = warmup + 1; step < steps(); ++step) {
    graph_falls += nodes(step) < nodes(step - 1) && nodes(step - 1) > nodes(warmup);
  }
  if (graph_falls == 1 && rates.objects == 0) rates.tensor_bytes = 0;
  rates.reserved_bytes = rise([](const Reading& reading) { return reading.all.reserved_bytes; });
  if (steps() > 0 && readings_.front().all.foreign_bytes) {
    rates.foreign_bytes = rise([](const Reading& reading) { return reading.all.foreign_bytes.value_or(0); },
                               options_.foreign_floor + slack_per_object * rates.objects);
  }
  report.peak_live_bytes_ = peak_.requested;
  report.peak_reserved_bytes_ = peak_.reserved;
  report.conclusive_ = steps() >= GrowthReport::fewest_steps && steps() - warmup >= 2 * floor_windows;
  return report;
}

// These two are only a suspicion, from the latter half of the steps so far. A wrong one costs time and nothing else.
bool Watch::ledger_has_risen() const {
  const MemorySample &then = readings_[(steps() - 1) / 2].all, &now = readings_.back().all;
  return now.objects > then.objects || now.tensor_bytes > then.tensor_bytes;
}

bool Watch::heap_has_risen() const {
  const MemorySample &then = readings_[(steps() - 1) / 2].all, &now = readings_.back().all;
  const std::int64_t span = steps() / 2, rise = now.foreign_bytes.value_or(0) - then.foreign_bytes.value_or(0);
  return static_cast<double>(rise) > options_.foreign_floor * static_cast<double>(span) +
                                         slack_per_object * static_cast<double>(now.objects - then.objects);
}

// A check of known length traces from the first suspicion in its latter part to its end. A monitor traces one round on
// suspicion, and further ones, ever more rarely, while the loop is judged to grow.
void Watch::steer_tracing() {
  if (round_) {
    if (round_->weighing) round_->weighed_rise += readings_.back().all.foreign_bytes.value_or(0) - round_->heap_before;
    const std::int64_t traced = steps() - round_->from;
    const bool ends = steps() == round_->until;
    if (!last_step_ && (ends || (traced >= 4 && std::has_single_bit(static_cast<std::uint64_t>(traced))))) {
      const std::int64_t before = foreign_heap_bytes().value_or(0);
      if (std::vector<Finding> found = diagnose(judge()); !found.empty()) findings_ = std::move(found);
      own_heap_ += foreign_heap_bytes().value_or(0) - before;
    }
    if (ends) round_.reset();
  } else if (steps() >= std::max<std::int64_t>(3, next_round_) && (ledger_has_risen() || heap_has_risen())) {
    const bool due = last_step_ ? *last_step_ - steps() <= std::max(shortest_round, *last_step_ / 2)
                                : next_round_ == 0 || judge().grows();
    if (due) round_.emplace(steps(), last_step_ ? -1 : steps() + std::max(shortest_round, steps() / 2));
    if (!last_step_) next_round_ = due ? 2 * round_->until : steps() + steps() / 8;
  }
  if (round_) round_->weighing = round_->tracing.next_step(heap_has_risen());
  if (round_ && round_->weighing) round_->heap_before = heap().value_or(0);
}

std::vector<Finding> Watch::diagnose(const GrowthReport& verdict) const {
  if (!round_ || !verdict.grows()) return {};
  const GrowthRates& rates = verdict.per_step();
  const Trace trace = current_trace();
  std::vector<Finding> found;
  if (rates.tensor_bytes + rates.graph_nodes + rates.objects > 0)
    found = diagnose_objects(trace, births_, round_->from);
  if (const double rate = rates.foreign_bytes.value_or(0); rate > 0) {
    const bool ledger_explained = !found.empty();
    for (Finding& finding :
         diagnose_heap(trace, round_->weighed_rise, std::llround(rate * static_cast<double>(steps())))) {
      // Leaked objects drag heap along, in their containers and captures. Only much more than that is a second leak.
      constexpr double baggage_per_object = 256;
      const bool dragged = ledger_explained && finding.operation.empty() && rate < baggage_per_object * rates.objects;
      if (!dragged) found.push_back(std::move(finding));
    }
  }
  for (Finding& finding : found) finding.step = steps();
  std::stable_sort(found.begin(), found.end(), [](const Finding& a, const Finding& b) {
    return a.tensor_bytes + a.host_bytes > b.tensor_bytes + b.host_bytes;
  });
  return found;
}

GrowthReport Watch::report(bool cut_short) const {
  GrowthReport result = judge();
  result.breakdown_ = memory_breakdown();
  const auto timeline = std::make_shared<Timeline>(timeline_);
  // If the loop was cut short, its memory may be gone by now.
  const bool last_frame = !cut_short && timeline->frames().back().step != steps();
  timeline->finish(last_frame ? std::optional(take_frame(steps())) : std::nullopt);
  result.timeline_ = timeline;
  // A round that has only just begun knows less than the one before.
  if (findings_.empty() || (round_ && steps() - round_->from >= 4)) result.findings_ = diagnose(result);
  if (result.findings_.empty() && result.grows()) result.findings_ = findings_;
  return result;
}

}  // namespace tally::detail
