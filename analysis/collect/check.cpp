#include "tally/analysis/collect/check.h"

#include "tally/analysis/collect/watch.h"

namespace tally {

GrowthMonitor::GrowthMonitor(const GrowthOptions& options) : watch_(std::make_unique<detail::Watch>(options)) {}
GrowthMonitor::GrowthMonitor(GrowthMonitor&&) noexcept = default;
GrowthMonitor& GrowthMonitor::operator=(GrowthMonitor&&) noexcept = default;
GrowthMonitor::~GrowthMonitor() = default;

void GrowthMonitor::step() { watch_->step(); }
GrowthReport GrowthMonitor::partial_report() const { return watch_->report(true); }

GrowthReport GrowthMonitor::report() const {
  GrowthReport result = watch_->report();
  detail::require_enough_steps("GrowthMonitor", result.steps(), watch_->options());
  return result;
}

GrowthReport check_growth(const std::function<void()>& step, const GrowthOptions& options) {
  detail::Watch watch(options);
  detail::require_enough_steps("check_growth", options.steps, options);
  for (std::int64_t i = 0; i < options.steps; ++i) {
    step();
    watch.step();
  }
  return watch.report();
}

}  // namespace tally
