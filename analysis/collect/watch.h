// Taking a sample after each step, judging the series, and tracing when they rise.
#pragma once

#include <optional>

#include "tally/analysis/collect/growth.h"
#include "tally/analysis/collect/tracer.h"
#include "tally/analysis/growth/timeline.h"
#include "tally/analysis/report/timeline.h"
#include "tally/engine/memory/allocator.h"

namespace tally::detail {

class Watch {
 public:
  // `last_step` is where the loop will end, if that is known.
  Watch(const GrowthOptions& options, std::optional<std::int64_t> last_step);

  void step();
  GrowthReport report(bool cut_short = false) const;
  void require_enough(const char* operation, std::int64_t steps) const;

 private:
  struct Reading {
    MemorySample all;
    // Without what the last two steps made. One object a step that is never freed shows here, however much the number
    // of short-lived ones varies.
    MemorySample survivors;
  };

  // A stretch of traced steps.
  struct Round {
    Round(std::int64_t first, std::int64_t last) : from(first), until(last) {}
    Tracing tracing;
    std::int64_t from, until;
    bool weighing = false;
    std::int64_t heap_before = 0;   // this step
    std::int64_t weighed_rise = 0;  // of the heap, over the steps whose operations were weighed
  };

  std::int64_t steps() const { return std::ssize(readings_); }
  std::optional<std::int64_t> heap() const;
  void sample();
  MemorySample without_the_young(MemorySample sample) const;
  GrowthReport judge() const;
  bool ledger_has_risen() const;
  bool heap_has_risen() const;
  void steer_tracing();
  std::vector<Finding> diagnose(const GrowthReport& verdict) const;

  GrowthOptions options_;
  std::optional<std::int64_t> last_step_;
  Vector<Reading> readings_;
  Births births_;
  Timeline timeline_;
  CachingAllocator::Levels peak_;
  std::optional<Round> round_;
  std::int64_t next_round_ = 0;    // 0 before the first
  std::vector<Finding> findings_;  // the latest, for when the holder or the trace is gone by the time of the report
  std::int64_t own_heap_ = 0;      // what frames and diagnosing have left on the heap
};

}  // namespace tally::detail
