#include "tally/analysis/balance/schedule.h"

#include <algorithm>

#include "tally/analysis/growth/sample.h"

namespace tally::detail {
namespace {

constexpr std::int64_t per_doubling = 16;  // captures of a small heap, each time that a phase doubles in length
// A heap of this many objects gets one capture in each doubling, and a larger one far fewer.
constexpr double objects_in_one_doubling = 1e6;
// The least rises worth a capture. Resident memory moves in larger and noisier steps than malloc's total.
constexpr std::int64_t least_bytes = 64 << 10, least_resident = 1 << 20, least_count = 3;

constexpr std::int64_t settling_steps = 2;  // which fill caches of every kind

struct Level {
  std::int64_t value, least;
};

// A capture must cost little beside what it would explain, so a large heap needs a larger rise.
std::array<Level, 5> levels_of(const Meters& meters, std::int64_t work) {
  const std::int64_t bytes = std::max(least_bytes, work / 4);
  return {{{meters.heap_used.value_or(0), bytes},
           {meters.device.value_or(0), bytes},
           {meters.resident.value_or(0), std::max(least_resident, work)},
           {meters.descriptors.value_or(0), least_count},
           {meters.tensors.value_or(0), least_count * bytes / least_bytes}}};
}

// The same, less what the script's variables hold.
std::array<Level, 5> unexplained_in(const Look& look, std::int64_t work, bool is_strict) {
  // Python's free lists gain some hundreds of blocks at once, and then one or two in each of the first 2,000 steps.
  constexpr std::int64_t free_lists = 1024, drift = 2;
  // Early in a run, a rise that is faster than a log's is worth a look while it is still small.
  const std::int64_t heap = std::clamp(least_bytes / 2 * look.step / per_doubling, least_bytes / 2, least_resident);
  const Meters& meters = look.meters;
  const std::int64_t scale = 1 + static_cast<std::int64_t>(static_cast<double>(work) / objects_in_one_doubling),
                     on_host = look.reached.bytes() - look.reached.device_bytes;
  return {{{meters.heap_used.value_or(0) - on_host, heap * scale},
           {meters.resident.value_or(0) - on_host, 8 * least_resident * scale},
           {meters.device.value_or(0) - look.reached.on_device(), least_resident},
           {meters.blocks.value_or(0) - look.reached_blocks, free_lists * scale + drift * look.step},
           {meters.tensors.value_or(0) - look.reached_tensors, is_strict ? 1 : least_count * scale}}};
}

std::int64_t later_by(std::int64_t age, double part) {
  return std::max<std::int64_t>(1, static_cast<std::int64_t>(static_cast<double>(age) * part));
}

}  // namespace

void Schedule::Mark::add(std::int64_t value) {
  highest = first ? std::max(highest, value) : value;
  first = std::min(first.value_or(value), value);
}

bool Schedule::Mark::is_passed(std::int64_t value, std::int64_t least, double part) const {
  return first && value - highest >= std::max(least, later_by(highest - *first, part));
}

void Schedule::begin_step(std::int64_t step, std::uint64_t phase) {
  step_ = step;
  ++phases_[phase_ = phase].age;
}

bool Schedule::take_meters(const Meters& meters) {
  constexpr std::int64_t chunks_a_step = 100;  // a reading visits each of malloc's free chunks
  next_meters_ = step_ + 1 +
                 std::min(phases_[phase_].age / (4 * per_doubling),
                          2 * per_doubling + meters.free_chunks.value_or(0) / chunks_a_step);
  const auto levels = levels_of(meters, work_);
  for (std::size_t i = 0; i < levels.size(); ++i) {
    if (meters_[i].is_passed(levels[i].value, levels[i].least, 2.0 / per_doubling)) return true;
  }
  return false;
}

bool Schedule::wants_capture() const {
  const Phase& phase = phases_.at(phase_);
  return phase.age >= phase.next || step_ == next_for_suspect_ || step_ == next_whole_;
}

bool Schedule::may_capture_next() const {
  if (step_ == 0) return true;
  const Phase& phase = phases_.at(phase_);
  return phase.age + 1 >= phase.next || step_ + 1 >= next_meters_ || step_ + 1 == next_for_suspect_ ||
         step_ + 1 == next_whole_;
}

bool Schedule::wants_whole(const Look& look, bool collector_is_on, bool is_final) const {
  if (is_strict_ && last_whole_ == 0) return true;  // so that what earlier tests left is not put down to this one
  if (next_whole_ > 0 && (is_final || step_ >= next_whole_)) return true;
  if (look.is_last || (step_ <= settling_steps && !is_strict_)) return false;
  if (!collector_is_on && last_whole_ == 0) return true;  // every cycle stays, however small
  // After each that found nothing, the next waits for a larger rise: the memory is then a library's own.
  const double part = 0.25 + static_cast<double>(idle_wholes_ * idle_wholes_);
  const auto levels = unexplained_in(look, work_, is_strict_);
  for (std::size_t i = 0; i < levels.size(); ++i) {
    const bool is_exact = is_strict_ && i + 1 == levels.size();  // a test's count of tensors
    if (unexplained_[i].is_passed(levels[i].value, levels[i].least, is_exact ? 0.25 : part)) return true;
  }
  return false;
}

void Schedule::captured(const Look& look, const Outcome& outcome) {
  work_ = outcome.work;
  const auto levels = levels_of(look.meters, work_);
  for (std::size_t i = 0; i < levels.size(); ++i) meters_[i].add(levels[i].value);

  // With gaps of under half a pile's age, the first time that it is let go cannot be missed.
  constexpr double widest_while_rising = 0.5;
  const double size = static_cast<double>(work_) / objects_in_one_doubling,
               part = std::max({1.0 / per_doubling, size, size * size * size}),
               closer = is_strict_ ? std::min(size, 1.0) / 4 : part;
  // However large the heap, the second comes in time to follow a rise in a short run.
  Phase& phase = phases_[phase_];
  phase.next = phase.age + (step_ == 1 ? std::min(later_by(1, closer), fewest_steps / 3) : later_by(phase.age, closer));
  if (outcome.has_new_suspect) suspect_since_ = step_;
  next_for_suspect_ = outcome.is_rising
                          ? step_ + later_by(step_ - suspect_since_, std::clamp(2 * closer, 0.0, widest_while_rising))
                          : 0;

  if (look.is_whole || (step_ <= settling_steps && !is_strict_) || !unexplained_[0].first) {
    const auto rest = unexplained_in(look, work_, is_strict_);
    if (!look.is_whole) unexplained_ = {};
    for (std::size_t i = 0; i < rest.size(); ++i) unexplained_[i].add(rest[i].value);
  }
  if (!look.is_whole) return;
  const bool is_first = last_whole_ == 0 && !is_strict_;
  // One capture shows no rise, so the first is followed by another.
  const bool goes_on = outcome.is_rising_afar || is_first;
  if (next_whole_ == 0) far_since_ = std::max(last_whole_, step_ - later_by(phase.age, widest_while_rising) - 1);
  // One that only followed another says nothing against the meters.
  if (next_whole_ == 0 && last_whole_ > 0) idle_wholes_ = goes_on ? 0 : idle_wholes_ + 1;
  next_whole_ = goes_on ? step_ + later_by(step_ - far_since_, 1) : 0;
  last_whole_ = step_;
}

}  // namespace tally::detail
