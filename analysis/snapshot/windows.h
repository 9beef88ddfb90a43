// Growth is a rising floor: after the warm-up, the minimum of each of five windows exceeds the one before, and the
// last exceeds the first window's maximum.
#pragma once

#include <cstdint>
#include <span>

namespace tally::detail {

inline constexpr std::int64_t floor_windows = 5;

// By how much the floor rises a step, or 0 if it does not rise by more than `least` a step in every window.
// A series of fewer than five values has a window for each.
double floor_rise(std::span<const std::int64_t> series, double least = 0);

}  // namespace tally::detail
