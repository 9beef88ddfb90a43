// What a series has kept for good: its minimum from each step to the end. docs/growth.md works through an example.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "tally/engine/core/tallied.h"

namespace tally::detail {

inline constexpr std::int64_t fewest_rises = 3;  // one is an allocation, and two may be chance

// How a floor has risen since the warm-up.
struct Trend {
  bool grows = false;
  std::int64_t rises = 0;
  double rate = 0;         // a step; this and the rest are 0 unless it grows
  std::int64_t since = 0;  // the step of the first rise, which may lie in the warm-up
  std::int64_t gain = 0;   // from then on
  bool began_late = false;
};

// It stores only the steps at which the floor rose, so a flat series of any length takes little memory.
class Floor {
 public:
  // What one fall took back.
  struct Release {
    std::int64_t rises = 0;
    std::int64_t amount = 0;
    std::int64_t steps = 0;  // since the first of those rises
  };

  // The first value is the base. A step at which the value did not change may be left out.
  Release add(std::int64_t step, std::int64_t value);
  std::int64_t rises() const { return levels_.empty() ? 0 : std::ssize(levels_) - 1; }

  bool is_empty() const { return levels_.empty(); }
  // Their steps, or 0.
  std::int64_t first_rise() const { return rises() > 0 ? levels_[1].step : 0; }
  std::int64_t last_rise() const { return rises() > 0 ? levels_.back().step : 0; }
  std::int64_t gain_after(std::int64_t step) const;

  // For a count of objects.
  Trend count_trend(std::int64_t now, std::int64_t warmup) const;
  // For bytes, which rise in ever rarer stairs when a container doubles. `least` bytes a step or fewer are no rise.
  Trend byte_trend(std::int64_t now, std::int64_t warmup, double least = 0) const;

 private:
  struct Level {
    std::int64_t step, value;
  };
  std::span<const Level> settled(std::int64_t now) const;
  Trend trend(std::int64_t now, std::int64_t warmup, double least, bool stairs) const;

  Vector<Level> levels_;           // both fields rise
  std::int64_t highest_ = 0;       // value so far
  std::int64_t deepest_fall_ = 0;  // from the highest
  std::int64_t longest_stay_ = 0;  // in steps, of a rise that was then taken back
  std::optional<std::int64_t> last_trough_;
  bool is_falling_ = false;
  std::int64_t relapses_ = 0;  // troughs that were lower than the one before
};

}  // namespace tally::detail
