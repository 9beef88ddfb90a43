// One growth check: it samples after each step, traces when the samples rise, and asks the analysis for its report.
#pragma once

#include <optional>

#include "tally/analysis/collect/sampler.h"
#include "tally/analysis/collect/tracer.h"

namespace tally::detail {

class Watch {
 public:
  // `last_step` is where the loop will end, if that is known.
  Watch(const GrowthOptions& options, std::optional<std::int64_t> last_step);

  void step();
  GrowthReport report(bool cut_short = false) const;
  const GrowthOptions& options() const { return options_; }

 private:
  // A stretch of traced steps.
  struct Round {
    Round(std::int64_t first, std::int64_t last) : from(first), until(last) {}
    Tracing tracing;
    std::int64_t from, until;
    bool measuring = false;          // the heap around each operation
    std::int64_t heap_before = 0;    // this step
    std::int64_t measured_rise = 0;  // of the heap, over the steps whose operations were measured
  };

  std::int64_t steps() const { return sampler_.steps(); }
  GrowthRates rates() const { return judge(sampler_.readings(), options_); }
  bool ledger_has_risen() const;
  bool heap_has_risen() const;
  void steer_tracing();
  std::vector<Finding> diagnose(const GrowthRates& rates) const;

  GrowthOptions options_;
  std::optional<std::int64_t> last_step_;
  Sampler sampler_;
  std::optional<Round> round_;
  std::int64_t next_round_ = 0;    // 0 before the first
  std::vector<Finding> findings_;  // the latest, for when the holder or the trace is gone by the time of the report
};

}  // namespace tally::detail
