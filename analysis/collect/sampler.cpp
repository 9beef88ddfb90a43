#include "tally/analysis/collect/sampler.h"

#include <algorithm>

#include "tally/analysis/collect/frames.h"
#include "tally/analysis/collect/survivors.h"
#include "tally/engine/core/ledger.h"

namespace tally::detail {
namespace {

using Levels = CachingAllocator::Levels;

Levels higher_of(Levels a, Levels b) { return {std::max(a.requested, b.requested), std::max(a.reserved, b.reserved)}; }

// An allocator has one watermark, so whoever takes it hands it to every meter.
constinit SpinLock meters_lock;
Vector<Levels*>& meters() {
  static auto& all = *new Vector<Levels*>;
  return all;
}

}  // namespace

PeakMeter::PeakMeter() {
  take(devices_in_use());
  const std::lock_guard guard(meters_lock);
  meters().push_back(&highest_);
}

PeakMeter::~PeakMeter() {
  const std::lock_guard guard(meters_lock);
  std::erase(meters(), &highest_);
}

Levels PeakMeter::take(std::span<const Device> devices) {
  Levels sum;
  for (const Device device : devices) {
    const Levels mark = runtime(device).allocator.take_watermark();
    sum = {sum.requested + mark.requested, sum.reserved + mark.reserved};
  }
  const std::lock_guard guard(meters_lock);
  for (Levels* highest : meters()) *highest = higher_of(*highest, sum);
  return std::exchange(highest_, {});
}

Sampler::Sampler(const GrowthOptions& options)
    : tracing_(options.trace), series_{Census(Registry::last_serial())}, traces_(options.trace), heap_(options) {
  step_ends_.fill(series_.census.last_old_id());
  tracing_.next_step(step_ends_.back(), events_);
  timeline_.add(take_frame(0));
}

std::span<const FamilyId> Sampler::step() {
  const std::span<const FamilyId> changed = count_survivors();
  if (series_.census.steps() <= survivor_age) PeakRecorder::find_roles();  // by then an optimizer has its state
  peak_recorder_.step_ends();
  read_totals();
  return changed;
}

std::span<const FamilyId> Sampler::count_survivors() {
  const std::uint64_t counted = step_ends_.front();
  std::shift_left(step_ends_.begin(), step_ends_.end(), 1);
  step_ends_.back() = Registry::last_serial();
  tracing_.next_step(step_ends_.front(), events_);
  find_survivors(counted, step_ends_.front(), arrivals_);
  return series_.census.step(arrivals_, events_.deaths, events_.swellings);
}

void Sampler::read_totals() {
  const std::int64_t step = series_.census.steps();
  const Ledger books = ledger();
  MemorySample now = {
      .graph_nodes = books[ObjectKind::node].count, .objects = books.objects(), .foreign_bytes = heap_.step(step)};
  const std::vector<Device> devices = devices_in_use();
  for (const Device device : devices) {
    const Levels level = runtime(device).allocator.levels();
    now.tensor_bytes += level.requested;
    now.reserved_bytes += level.reserved;
  }
  series_.totals.add(now);
  series_.live.add(step, now.tensor_bytes);
  series_.reserved.add(step, now.reserved_bytes);

  const Levels highest = peak_meter_.take(devices);
  peak_ = higher_of(peak_, highest);
  timeline_.note_peak(highest.requested);
  if (timeline_.wants(step))
    timeline_.add(frame_budget_.allows_one() ? take_frame(step) : estimate_frame(step, timeline_.frames().back()));
}

Results Sampler::measurements(bool cut_short) const {
  const std::int64_t steps = series_.census.steps();
  const auto timeline = std::make_shared<Timeline>(timeline_);
  const bool last_frame = !cut_short && timeline->frames().back().step != steps;
  const Timeline::Frame now = take_frame(steps);
  timeline->finish(last_frame ? std::optional(now) : std::nullopt);
  PeakRecorder::find_roles();
  return {.samples = std::make_shared<Samples>(series_.totals),
          .breakdown = now.parts,
          .timeline = timeline,
          .peak_live_bytes = peak_.requested,
          .peak_reserved_bytes = peak_.reserved,
          .peaks = [peaks = peak_recorder_.read(peak_.reserved, traces_)]() -> const Peaks& { return peaks.get(); }};
}

}  // namespace tally::detail
