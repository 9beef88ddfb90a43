#include "tally/analysis/collect/fit.h"

#include <algorithm>
#include <ostream>

#include "tally/analysis/collect/rehearsal.h"
#include "tally/analysis/report/peak_text.h"
#include "tally/engine/core/bytes.h"

namespace tally {
namespace {

using detail::fail;
using detail::text;

// Doubles until a size does not fit, and then bisects.
std::int64_t largest_that_fits(const std::function<bool(std::int64_t)>& fits, const FitOptions& options) {
  std::int64_t good = options.min_batch_size, most = options.max_batch_size;
  if (!fits(good)) return 0;
  while (good < most) {
    const std::int64_t room = most - good;
    const std::int64_t size = good + (most == options.max_batch_size ? std::min(good, room) : (room + 1) / 2);
    if (fits(size)) {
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
  detail::Rehearsal rehearsal(step, options);
  rehearsal.warm_up();
  const auto fits = [&](std::int64_t size) { return rehearsal.replay(rehearsal.trace_of(size), limit).has_value(); };
  FitReport report = {.limit = limit, .largest_batch_size = largest_that_fits(fits, options)};
  report.larger_may_fit = report.largest_batch_size == options.max_batch_size;
  report.batch_size = options.batch_size.value_or(std::max(report.largest_batch_size, options.min_batch_size));
  const detail::Rehearsal::Trace trace = rehearsal.trace_of(report.batch_size);
  const std::optional<std::int64_t> reserved = rehearsal.replay(trace, limit);
  report.fits = reserved.has_value();
  report.peak_reserved_bytes = reserved ? *reserved : rehearsal.replay(trace, std::nullopt).value_or(0);
  const detail::Peaks peaks = {rehearsal.peak_of(report.batch_size), report.peak_reserved_bytes};
  const auto [parameters, gradients, optimizer_state, saved, other] = peaks.highest->parts.value_or(detail::Parts());
  report.peak = {parameters, gradients, optimizer_state, other, saved};
  report.explanation = to_string(rows_of_highest(peaks, detail::Detail::few_lines));
  return report;
}

std::string to_string(const FitReport& report) {
  const std::string largest = report.largest_batch_size == 0 ? "No batch fits"
                              : report.larger_may_fit
                                  ? text("The largest batch that was tried, {}, fits", report.largest_batch_size)
                                  : text("The largest batch that fits is {}", report.largest_batch_size);
  return text(
      "A batch of {} {} in {}. {}.\n"
      "{}"
      "This is a prediction from the meta device. It leaves out kernel and library workspace, and the CUDA context.\n",
      report.batch_size, report.fits ? "fits" : "does not fit", format_bytes(report.limit), largest,
      report.explanation);
}

std::ostream& operator<<(std::ostream& out, const FitReport& report) { return out << to_string(report); }

}  // namespace tally
