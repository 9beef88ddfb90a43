#include "tally/analysis/balance/alarm.h"

namespace tally::detail {

bool Alarm::rings(std::int64_t step, const Meters& meters) {
  constexpr double least_bytes = 256 << 10, least_resident = 4 << 20, least_count = 8;
  const std::array levels = {std::pair(meters.heap_used, least_bytes), std::pair(meters.device, least_bytes),
                             std::pair(meters.resident, least_resident), std::pair(meters.tensors, least_count),
                             std::pair(meters.descriptors, least_count)};
  for (std::size_t i = 0; i < levels.size() && step > 1; ++i) {
    floors_[i].add(step, levels[i].first.value_or(0));
    const Trend trend = floors_[i].count_trend(step, 0);
    if (trend.rate * static_cast<double>(step - trend.since) >= levels[i].second) return true;
  }
  return false;
}

}  // namespace tally::detail
