// Reads the engine's memory after each step. It judges nothing.
#pragma once

#include "tally/analysis/collect/births.h"
#include "tally/analysis/growth/judge.h"
#include "tally/analysis/report/report.h"
#include "tally/analysis/report/timeline.h"
#include "tally/engine/memory/allocator.h"

namespace tally::detail {

class Sampler {
 public:
  Sampler();

  // A long run's heap is read ever less often, unless `read_heap` asks for it.
  void step(bool read_heap);

  std::int64_t steps() const { return std::ssize(readings_); }
  std::span<const Reading> readings() const { return readings_; }
  const Births& births() const { return births_; }
  // The samples, peaks, breakdown and timeline. If the loop was cut short, its memory may be gone by now.
  Results measurements(bool cut_short) const;

  // The heap outside the ledger, less what the check itself has left there.
  std::optional<std::int64_t> heap() const;
  void discount_heap_of(const std::function<void()>& work);

 private:
  MemorySample without_the_young(MemorySample sample) const;

  Vector<Reading> readings_;
  Births births_;
  Timeline timeline_;
  CachingAllocator::Levels peak_;
  std::int64_t own_heap_ = 0;
};

}  // namespace tally::detail
