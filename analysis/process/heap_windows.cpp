#include "tally/analysis/process/heap_windows.h"

#include <algorithm>
#include <tuple>

#include "tally/analysis/growth/judge.h"

namespace tally::detail {
namespace {

constexpr std::int64_t shortest_window = 8, longest_for_a_meter = 1024;  // steps

}  // namespace

HeapWindows::HeapWindows(HeapContext& context, const Options& options)
    : context_(context), options_(options), record_(std::make_unique<HeapRecord>(options.places_are_stacks)) {}

void HeapWindows::set(Listening listening) {
  if (listening == Listening::no && listening_ == Listening::no) return;
  is_available_ = listen(*record_, listening, context_);
  listening_ = is_available_ ? listening : Listening::no;
}

void HeapWindows::close() {
  const Unrecorded own;
  const bool is_torn = listening_ != Listening::no && !is_listening(*record_);  // by a fork, or for want of memory
  set(Listening::no);
  if (is_torn) std::ignore = record_.release();
  if (starts_.empty()) return;
  starts_.clear();
  record_ = std::make_unique<HeapRecord>(options_.places_are_stacks);
  is_closing_ = false;
  next_window_ = open_until_ = opened_at_ = 0;
  marks_ = {};
  heap_levels_.clear();
}

void HeapWindows::end_step() {
  if (listening_ != Listening::no && !is_listening(*record_)) close();
  if (!is_open()) return;
  with_heap_locked([&] {
    record_->end_step();
    is_closing_ = age() >= shortest_window &&
                  (record_->is_full() || (record_->allocations() >= allocations_until_ && step_ >= open_until_));
  });
}

void HeapWindows::end_window() {
  std::vector<HeapPlace> kept;
  const std::vector dropped(excused_.begin(), excused_.end());
  double rate = 0;
  for (const HeapPile& pile : piles()) {
    if (excused_.contains(pile.place)) continue;
    kept.push_back(pile.place);
    rate += pile.trend.rate;
  }
  if (rate <= options_.least_rate) kept.clear();
  std::ranges::sort(kept);
  bool has_blocks = false;
  with_heap_locked([&] {
    record_->keep_only(kept, dropped, age());
    has_blocks = record_->blocks().size() > 0;
  });
  set(has_blocks ? Listening::to_frees : Listening::no);
  // The run may end at any time, and a cache that has filled by then must not be left under suspicion.
  next_window_ = step_ + (kept.empty() ? step_ : step_ / 4);
  open_until_ = 0;
}

void HeapWindows::begin_step(std::int64_t step) {
  if (std::exchange(is_closing_, false) && (step_ >= open_until_ || record_->is_full())) end_window();
  step_ = step;
  if (!is_open() && is_available_ && (step >= next_window_ || step <= open_until_)) {
    with_heap_locked([&] {
      opened_at_ = record_->steps();
      allocations_until_ =
          record_->allocations() + (starts_.empty() ? options_.blocks_in_first : options_.blocks_in_later);
    });
    starts_.emplace_back(opened_at_, step - 1);
    return set(Listening::to_all);
  }
  set(listening_);
}

void HeapWindows::take_meters(std::optional<std::int64_t> heap, std::optional<std::int64_t> resident) {
  constexpr std::array<std::int64_t, 2> least_rise = {64 << 10, 2 << 20};
  const std::array levels = {heap, resident};
  if (heap) heap_levels_.emplace_back(step_, *heap);
  for (std::size_t i = 0; i < levels.size(); ++i) {
    if (!levels[i]) continue;
    Mark& mark = marks_[i];
    const std::int64_t level = *levels[i];
    if (!mark.level) mark = {level, step_};
    mark.level = std::min(*mark.level, level);
    // Each rise that has opened a window makes the next wait for a larger one.
    if (level - *mark.level < least_rise[i] << mark.windows / 2) continue;
    // A rare leak strikes again within about as many steps as this rise has taken.
    open_for(std::min(2 * (step_ - mark.step), longest_for_a_meter));
    mark = {level, step_, mark.windows + 1};
  }
}

// Blocks that are freed through a pointer to free() seem to pile up, but malloc's total then hardly moves.
bool HeapWindows::is_belied(const HeapPile& pile, std::int64_t since) const {
  constexpr double least_seen = 64 << 10;
  const std::span levels(std::ranges::lower_bound(heap_levels_, std::max(since, step_ / 3), {}, &Level::first),
                         heap_levels_.end());
  if (pile.allocator != Allocator::heap || std::ssize(levels) < fewest_rises || pile.blocks < fewest_rises)
    return false;
  const auto [lowest, highest] = std::ranges::minmax(levels, {}, &Level::second);
  const double expected = pile.trend.rate * static_cast<double>(levels.back().first - levels.front().first);
  return expected >= least_seen && 4 * static_cast<double>(highest.second - lowest.second) < expected;
}

std::vector<HeapPile> HeapWindows::piles() const {
  std::vector<HeapPile> found;
  const auto step_of = [&](std::int64_t recorded) {
    const auto window = std::ranges::find_if(starts_.rbegin(), starts_.rend() - 1,
                                             [&](const auto& start) { return start.first < recorded; });
    return window->second + recorded - window->first;
  };
  if (starts_.empty()) return found;
  std::int64_t warmup = default_warmup(record_->steps());
  if (options_.warmup) {
    for (warmup = 0; warmup < record_->steps() && step_of(warmup + 1) <= *options_.warmup;) ++warmup;
  }
  with_heap_locked([&] { found = record_->piles(warmup); });
  std::erase_if(found, [&](const HeapPile& pile) { return is_belied(pile, step_of(pile.trend.since)); });
  for (HeapPile& pile : found) {
    const std::int64_t recorded = record_->steps() - pile.trend.since, since = step_of(pile.trend.since);
    const std::int64_t unrecorded = std::max<std::int64_t>(step_ - 1 - since - recorded, 0);
    pile.trend.gain += static_cast<std::int64_t>(pile.trend.rate * static_cast<double>(unrecorded));
    pile.trend.since = since;
  }
  return found;
}

std::int64_t HeapWindows::recorded_bytes() const {
  std::int64_t bytes = 0;
  with_heap_locked([&] { bytes = record_->bytes(); });
  return bytes;
}

std::int64_t HeapWindows::own_bytes() const {
  std::int64_t bytes = 0;
  with_heap_locked([&] { bytes = record_->own_bytes(); });
  return bytes;
}

}  // namespace tally::detail
