// Will a training step fit in so much memory? docs/memory.md has an example.
#pragma once

#include <cstdint>
#include <functional>
#include <iosfwd>
#include <optional>
#include <string>

#include "tally/engine/memory/breakdown.h"

namespace tally {

struct FitOptions {
  std::optional<std::int64_t> batch_size = {};  // whose peak is wanted; otherwise the largest that fits
  std::int64_t min_batch_size = 1;              // the range that is searched
  std::int64_t max_batch_size = 1 << 20;
  int steps = 3;  // in a row for each size, since a step meets what the one before has left
  Device device = DeviceType::meta;
};

struct FitReport {
  std::int64_t limit = 0;
  std::int64_t largest_batch_size = 0;  // 0 if none fits
  bool larger_may_fit = false;          // the search stopped at max_batch_size

  std::int64_t batch_size = 0;  // that the rest is about
  bool fits = false;
  MemoryBreakdown peak = {};             // the live bytes, when they are most
  std::int64_t peak_reserved_bytes = 0;  // under the limit if it fits, and with no limit if not
  std::string explanation = {};          // the peak in words, with its largest lines
};

// Runs `step` on the meta device at several batch sizes, and predicts which fit in `limit` bytes. The model and the
// batch must be on that device, where all that is alive counts. No other thread may use the device meanwhile.
// All the calls that it takes for every optimizer to run count as one step.
FitReport will_it_fit(const std::function<void(std::int64_t batch_size)>& step, std::int64_t limit,
                      const FitOptions& options = {});

std::string to_string(const FitReport& report);
std::ostream& operator<<(std::ostream& out, const FitReport& report);

}  // namespace tally
