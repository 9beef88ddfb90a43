#include "tally/analysis/collect/fit.h"

#include <algorithm>
#include <ostream>

#include "tally/engine/core/bytes.h"
#include "tally/engine/memory/runtime.h"
#include "tally/engine/ops/random.h"

namespace tally {
namespace {

using detail::fail;
using detail::text;

// Tries batch sizes on one device, and in the end puts back the settings that this changes.
class FitTrials {
 public:
  FitTrials(const std::function<void(std::int64_t)>& step, const FitOptions& options)
      : step_(step), options_(options), runtime_(detail::runtime(options.device)) {}
  FitTrials(const FitTrials&) = delete;
  FitTrials& operator=(const FitTrials&) = delete;
  ~FitTrials() {
    runtime_.after_allocation = nullptr;
    runtime_.allocator.set_limit(outer_limit_);
    set_memory_caching(outer_caching_);
    set_rng_state(outer_rng_state_);
  }

  // Makes what later steps keep, such as the optimizer's state.
  void warm_up() {
    const std::int64_t before = runtime_.allocator.stats().allocation.allocated;
    runtime_.allocator.release_cache();
    run(options_.min_batch_size, std::nullopt, 1);
    if (runtime_.allocator.stats().allocation.allocated == before) {
      fail("will_it_fit", "expected the step to make tensors on {}, got none. Put the model and the batch there",
           options_.device);
    }
  }

  // What a trial leaves, such as gradients, pins segments that were sized for its batch. The smallest step, with the
  // cache bypassed, replaces that, so every trial starts alike.
  void settle() {
    set_memory_caching(false);
    run(options_.min_batch_size, std::nullopt, 1);
    set_memory_caching(outer_caching_);
    runtime_.allocator.release_cache();
  }

  bool fits(std::int64_t batch_size, std::int64_t limit) {
    settle();
    try {
      run(batch_size, limit, options_.steps);
    } catch (const OutOfMemory&) {
      return false;
    }
    return runtime_.allocator.levels().reserved <= limit;  // a step may get by in segments that are over it already
  }

  // A breakdown visits every live object, so a first run finds how high the peak is, and a second stops there.
  void measure(FitReport& report) {
    std::int64_t highest = 0;
    observe(report, [&](std::int64_t live) { highest = std::max(highest, live); });
    observe(report, [&](std::int64_t live) {
      // Each doubling is looked at too, in case the second run differs and never gets as high.
      if (live <= report.peak.live() || live < std::min(highest, 2 * report.peak.live())) return;
      report.peak = memory_breakdown(options_.device);
      report.peak.other_tensors += std::exchange(report.peak.workspace, 0);  // the block that has no tensor yet
    });
  }

 private:
  void run(std::int64_t batch_size, std::optional<std::int64_t> limit, int steps) {
    runtime_.allocator.set_limit(limit);
    for (int i = 0; i < steps; ++i) step_(batch_size);
  }

  void observe(FitReport& report, const std::function<void(std::int64_t)>& on_live_bytes) {
    settle();
    runtime_.after_allocation = [&] {
      const auto [live, reserved] = runtime_.allocator.levels();
      report.peak_reserved_bytes = std::max(report.peak_reserved_bytes, reserved);
      on_live_bytes(live);
    };
    run(report.batch_size, report.fits ? std::optional(report.limit) : std::nullopt, options_.steps);
    runtime_.after_allocation = nullptr;
  }

  const std::function<void(std::int64_t)>& step_;
  const FitOptions& options_;
  detail::Runtime& runtime_;
  std::optional<std::int64_t> outer_limit_ = runtime_.allocator.limit();
  bool outer_caching_ = memory_caching();
  Tensor outer_rng_state_ = get_rng_state();
};

// Doubles until a size does not fit, and then bisects.
std::int64_t largest_that_fits(FitTrials& trials, std::int64_t limit, const FitOptions& options) {
  std::int64_t good = options.min_batch_size, most = options.max_batch_size;
  if (!trials.fits(good, limit)) return 0;
  while (good < most) {
    const std::int64_t room = most - good;
    const std::int64_t size = good + (most == options.max_batch_size ? std::min(good, room) : (room + 1) / 2);
    if (trials.fits(size, limit)) {
      good = size;
    } else {
      most = size - 1;
    }
  }
  return good;
}

void check_fit_options(std::int64_t limit, const FitOptions& options) {
  const char* name = "will_it_fit";
  if (limit < 1) fail(name, "expected a limit of 1 byte or more, got {}", limit);
  if (options.device.type() != DeviceType::meta) fail(name, "expected a meta device, got {}", options.device);
  if (options.steps < 1) fail(name, "expected 1 step or more, got {}", options.steps);
  if (options.batch_size.value_or(1) < 1) fail(name, "expected a batch_size of 1 or more, got {}", *options.batch_size);
  if (options.min_batch_size < 1 || options.max_batch_size < options.min_batch_size) {
    fail(name, "expected 1 <= min_batch_size <= max_batch_size, got {} and {}", options.min_batch_size,
         options.max_batch_size);
  }
}

}  // namespace

FitReport will_it_fit(const std::function<void(std::int64_t)>& step, std::int64_t limit, const FitOptions& options) {
  if (!step) fail("will_it_fit", "expected a step, got an empty function");
  check_fit_options(limit, options);
  FitTrials trials(step, options);
  trials.warm_up();
  FitReport report = {.limit = limit, .largest_batch_size = largest_that_fits(trials, limit, options)};
  report.larger_may_fit = report.largest_batch_size == options.max_batch_size;
  report.batch_size = options.batch_size.value_or(std::max(report.largest_batch_size, options.min_batch_size));
  report.fits = report.batch_size == report.largest_batch_size || trials.fits(report.batch_size, limit);
  trials.measure(report);
  trials.settle();
  return report;
}

std::string to_string(const FitReport& report) {
  const std::string largest = report.largest_batch_size == 0 ? "No batch fits"
                              : report.larger_may_fit
                                  ? text("The largest batch that was tried, {}, fits", report.largest_batch_size)
                                  : text("The largest batch that fits is {}", report.largest_batch_size);
  MemoryBreakdown live = report.peak;
  live.rounding = live.cache = live.fragmentation = 0;
  const std::string parts = to_string(live);
  return text(
      "A batch of {} {} in {}. {}.\n"
      "  peak  {}\n"
      "        reserved {} at most\n"
      "This is a prediction from the meta device. It leaves out kernel and library workspace, and the CUDA context.\n",
      report.batch_size, report.fits ? "fits" : "does not fit", format_bytes(report.limit), largest,
      parts.substr(0, parts.find(';')), format_bytes(report.peak_reserved_bytes));
}

std::ostream& operator<<(std::ostream& out, const FitReport& report) { return out << to_string(report); }

}  // namespace tally
