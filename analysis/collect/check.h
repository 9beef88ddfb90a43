// Does a loop grow? docs/growth.md gives the rule and its limits.
#pragma once

#include <functional>
#include <memory>

#include "tally/analysis/report/report.h"

namespace tally {

namespace detail {
class Watch;
}

// Watches a loop from inside: call step() at the same point of every iteration.
class GrowthMonitor {
 public:
  explicit GrowthMonitor(const GrowthOptions& options = {});
  GrowthMonitor(GrowthMonitor&&) noexcept;
  GrowthMonitor& operator=(GrowthMonitor&&) noexcept;
  ~GrowthMonitor();

  void step();
  // Judges all steps so far. Too few is an error, never a pass.
  GrowthReport report() const;
  // For a loop that was cut short, as by running out of memory: the best reading of however few steps there were.
  GrowthReport partial_report() const;

 private:
  std::unique_ptr<detail::Watch> watch_;
};

// Calls `step` options.steps times, and judges the memory between calls.
GrowthReport check_growth(const std::function<void()>& step, const GrowthOptions& options = {});

}  // namespace tally
