#include "tally/analysis/growth/floor.h"

#include <algorithm>
#include <vector>

namespace tally::detail {
namespace {

// Stairs need only two rises, since the last five sixths of a run hold no more doublings than that.
constexpr std::int64_t fewest_stairs = 2;
// A series has stopped if it has rested for longer than this many times its widest gap. Of leaks that strike at
// random, ten times or more, under 1 in 250 rest so long.
constexpr std::int64_t longest_rest = 3;
// The next episode may last twice as long as any before it. If its batches grow too, it may reach four times as high.
constexpr std::int64_t stay_margin = 2, fall_margin = 4;
// A gap this many times as wide as all later ones parts a stray rise from a leak that began after it.
constexpr std::int64_t onset_gap = 4;

struct Stair {
  std::int64_t step, amount;
};
using Stairs = std::span<const Stair>;

std::int64_t widest_gap(Stairs rises) {
  std::int64_t widest = 1;
  for (std::size_t i = 1; i < rises.size(); ++i) widest = std::max(widest, rises[i].step - rises[i - 1].step);
  return widest;
}

// The rises after the widest gap, if they are a steady series of their own that is still going. Otherwise all.
Stairs from_onset(Stairs rises, std::int64_t now) {
  const std::int64_t widest = widest_gap(rises);
  const auto before = std::ranges::adjacent_find(rises, [&](Stair a, Stair b) { return b.step - a.step == widest; });
  if (rises.end() - before <= fewest_rises) return rises;
  const Stairs later(before + 1, rises.end());
  const std::int64_t gap = widest_gap(later);
  return widest > onset_gap * gap && now - later.back().step <= longest_rest * gap ? later : rises;
}

std::int64_t sum_of(Stairs rises) {
  std::int64_t sum = 0;
  for (const Stair& rise : rises) sum += rise.amount;
  return sum;
}

std::int64_t sum_without_largest(Stairs rises) {
  return sum_of(rises) - std::ranges::max(rises, {}, &Stair::amount).amount;
}

// n rises have n - 1 gaps, so one is left out. If that is the largest, a buffer that appeared once adds nothing, and
// neither does the room that a container has doubled to and not yet filled.
double rate_of(Stairs rises) {
  return static_cast<double>(sum_without_largest(rises)) / static_cast<double>(rises.back().step - rises.front().step);
}

}  // namespace

Floor::Release Floor::add(std::int64_t step, std::int64_t value) {
  highest_ = levels_.empty() ? value : std::max(highest_, value);
  deepest_fall_ = std::max(deepest_fall_, highest_ - value);
  if (is_falling_ && value > levels_.back().value) {
    relapses_ += levels_.back().value < last_trough_;
    last_trough_ = levels_.back().value;
  }
  if (!levels_.empty() && value != levels_.back().value) is_falling_ = value < levels_.back().value;
  if (levels_.empty() || value > levels_.back().value) levels_.push_back({step, value});

  Release release = {.amount = levels_.back().value - value};
  while (levels_.size() > 1 && levels_[levels_.size() - 2].value >= value) {
    ++release.rises;
    release.steps = step - levels_.back().step;
    levels_.pop_back();
  }
  levels_.back().value = value;
  longest_stay_ = std::max(longest_stay_, release.steps);
  return release;
}

// A series that has fallen before may do so again. A rise is settled once it has stayed much longer than any that was
// taken back, or lies much deeper than any fall has reached.
std::span<const Floor::Level> Floor::settled(std::int64_t now) const {
  std::size_t count = levels_.size();
  while (count > 1 && now - levels_[count - 1].step < stay_margin * longest_stay_ &&
         levels_.back().value - levels_[count - 2].value <= fall_margin * deepest_fall_) {
    --count;
  }
  return std::span(levels_).first(count);
}

Trend Floor::trend(std::int64_t now, std::int64_t warmup, double least, bool stairs) const {
  const std::span<const Level> levels = settled(now);
  std::vector<Stair> all;
  for (std::size_t i = 1, from = 0; i < levels.size(); ++i) {
    const std::int64_t amount = levels[i].value - levels[from].value;
    if (static_cast<double>(amount) <= least * static_cast<double>(levels[i].step - levels[from].step)) continue;
    all.push_back({levels[i].step, amount});
    from = i;
  }
  Stairs rises(std::ranges::upper_bound(all, warmup, {}, &Stair::step), all.end());
  Trend result = {.rises = std::ssize(rises)};
  // A single rise in the warm-up is no buffer filling, and may be a rare leak's first.
  if (!stairs && all.size() == rises.size() + 1) rises = all;
  if (std::ssize(rises) < (stairs ? fewest_stairs : fewest_rises)) return result;

  // A rise that is not settled yet may be the next of the series, so the rest is measured up to it.
  const std::int64_t next = levels.size() < levels_.size() ? levels_[levels.size()].step : now,
                     last = rises.back().step;
  if (next - last > std::max(longest_rest * widest_gap(rises), longest_stay_)) return result;
  if (stairs && 2 * last < next) return result;  // a container that is still filling would have doubled again
  // One large allocation buries whatever had piled up just before it, and would pass for a leak with it. So the other
  // rises must be more than noise, and more than one of the series' own cycles.
  const bool within_one_cycle = last - rises.front().step <= longest_stay_;
  const double ordinary = std::max(least * static_cast<double>(last - warmup) / 2,
                                   static_cast<double>(within_one_cycle ? fall_margin * deepest_fall_ : 0));
  if (static_cast<double>(sum_without_largest(rises)) <= ordinary) return result;
  // Any noise has a floor that rises toward its end. Under a list that is cleared in cycles, each trough is as high as
  // the last, and a small leak shows. Under noise it must first rise above the noise.
  if (relapses_ > 1 && sum_without_largest(rises) <= deepest_fall_) return result;
  const double rate = rate_of(from_onset(rises, next));
  if (rate <= least) return result;

  const Stairs whole = from_onset(all, next);
  const std::int64_t since = whole.front().step;
  return {true, result.rises, rate, since, sum_of(whole), since > warmup + widest_gap(whole)};
}

std::int64_t Floor::gain_after(std::int64_t step) const {
  const auto next = std::ranges::upper_bound(levels_, step, {}, &Level::step);
  return next == levels_.end() ? 0 : levels_.back().value - (next == levels_.begin() ? next : next - 1)->value;
}

Trend Floor::count_trend(std::int64_t now, std::int64_t warmup) const { return trend(now, warmup, 0, false); }

Trend Floor::byte_trend(std::int64_t now, std::int64_t warmup, double least) const {
  return trend(now, warmup, least, true);
}

}  // namespace tally::detail
