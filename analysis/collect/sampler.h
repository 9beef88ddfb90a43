// Reads the engine's memory after each step. It judges nothing.
#pragma once

#include "tally/analysis/collect/heap_watch.h"
#include "tally/analysis/collect/objects.h"
#include "tally/analysis/collect/peak_recorder.h"
#include "tally/analysis/collect/tracer.h"
#include "tally/analysis/collect/walk_budget.h"
#include "tally/analysis/growth/judge.h"
#include "tally/analysis/report/report.h"
#include "tally/analysis/report/timeline.h"

namespace tally::detail {

// The highest levels between two calls, summed over devices. Each meter sees them, however many there are.
class PeakMeter {
 public:
  PeakMeter();
  ~PeakMeter();
  PeakMeter(const PeakMeter&) = delete;
  PeakMeter& operator=(const PeakMeter&) = delete;

  CachingAllocator::Levels take(std::span<const Device> devices);

 private:
  CachingAllocator::Levels highest_;
};

class Sampler {
 public:
  explicit Sampler(const GrowthOptions& options);

  // Returns the families that have changed.
  std::span<const FamilyId> step();

  const HeapWatch& heap() const { return heap_; }
  HeapWatch& heap() { return heap_; }
  const Series& series() const { return series_; }
  Births births() const { return {&series_.census, step_ends_}; }
  // The samples, peaks, breakdown and timeline. If the loop was cut short, its memory may be gone by now.
  Results measurements(bool cut_short) const;

 private:
  std::span<const FamilyId> count_survivors();
  void read_totals();

  Tracing tracing_;
  Births::StepEnds step_ends_;
  Series series_;
  Timeline timeline_;
  WalkBudget frame_budget_;
  PeakMeter peak_meter_;
  PeakRecorder peak_recorder_;
  bool traces_;
  CachingAllocator::Levels peak_;
  HeapWatch heap_;
  // Kept from step to step, so that a step allocates nothing.
  Tracing::Events events_;
  Vector<Survivor> arrivals_;
};

}  // namespace tally::detail
