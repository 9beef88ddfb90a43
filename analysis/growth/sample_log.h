// The totals after each step, in bounded memory.
#pragma once

#include <mutex>
#include <vector>

#include "tally/analysis/growth/sample.h"
#include "tally/engine/core/tallied.h"

namespace tally::detail {

// It keeps only the samples that differ from the one before. When those get too many it keeps every other one, and
// the steps in between repeat the last that was kept. The newest is always exact.
class SampleLog {
 public:
  void add(const MemorySample& sample);
  std::int64_t steps() const { return steps_; }
  MemorySample at(std::int64_t step) const;  // counted from 1

 private:
  struct Entry {
    std::int64_t step;
    MemorySample sample;
  };
  Vector<Entry> entries_;
  MemorySample newest_;
  std::int64_t steps_ = 0, stride_ = 1;
};

// A finished log. Its list of every step is only made for a caller who asks for it.
class Samples {
 public:
  explicit Samples(SampleLog log = {}) : log_(std::move(log)) {}
  const SampleLog& log() const { return log_; }
  const std::vector<MemorySample>& all() const;

 private:
  SampleLog log_;
  mutable std::once_flag listed_;
  mutable std::vector<MemorySample> all_;
};

}  // namespace tally::detail
