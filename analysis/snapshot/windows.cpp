#include "tally/analysis/snapshot/windows.h"

#include <algorithm>
#include <utility>

namespace tally::detail {

double floor_rise(std::span<const std::int64_t> series, double least) {
  const std::size_t windows = std::min<std::size_t>(floor_windows, series.size());
  if (windows < 2) return 0;
  const std::size_t width = series.size() / windows;
  series = series.last(windows * width);  // what does not divide joins the warm-up
  const auto floor = [&](std::size_t window) { return std::ranges::min(series.subspan(window * width, width)); };
  const auto rises = [&](std::int64_t from, std::int64_t to) {
    return static_cast<double>(to - from) > least * static_cast<double>(width);
  };
  // One short batch would hide a slow leak. It is forgiven if the rest of its window lies wholly above the one before.
  const auto only_dips = [&](std::size_t window) {
    const std::int64_t ceiling = std::ranges::max(series.subspan((window - 1) * width, width));
    const auto is_low = [&](std::int64_t value) { return !rises(ceiling, value); };
    return width >= 4 && std::ranges::count_if(series.subspan(window * width, width), is_low) == 1;
  };
  bool forgiven = false;
  std::int64_t below = floor(0);
  for (std::size_t window = 1; window < windows; ++window) {
    if (rises(below, floor(window))) {
      below = floor(window);
    } else if (!only_dips(window) || std::exchange(forgiven, true)) {
      return 0;
    }
  }
  if (floor(windows - 1) <= std::ranges::max(series.first(width))) return 0;
  return static_cast<double>(floor(windows - 1) - floor(0)) / static_cast<double>((windows - 1) * width);
}

}  // namespace tally::detail
