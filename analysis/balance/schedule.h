// When to read the meters, and when to capture. It goes by steps, meters and the size of the heap, never by the clock,
// so a busy machine gets the same verdict.
#pragma once

#include <unordered_map>

#include "tally/analysis/balance/recording.h"

namespace tally::detail {

class Schedule {
 public:
  // A test that marks its own steps has few of them, and can wait for a closer look.
  explicit Schedule(bool is_strict = false) : is_strict_(is_strict) {}

  // A phase is the steps that one place in the script ends, as training's backward or validation's loader does.
  void begin_step(std::int64_t step, std::uint64_t phase);
  bool wants_meters() const { return step_ >= next_meters_; }
  // Whether a meter has risen enough to capture now.
  bool take_meters(const Meters& meters);
  bool wants_capture() const;
  bool may_capture_next() const;
  // Asked once the script's variables have been walked: whether they leave enough unexplained to walk the rest.
  bool wants_whole(const Look& look, bool collector_is_on, bool is_final) const;

  struct Outcome {
    std::int64_t work = 0;                           // of the script's part, in objects walked
    bool has_new_suspect = false;                    // on a path that had not risen before
    bool is_rising = false, is_rising_afar = false;  // whether one is yet to be judged, or grows
  };
  void captured(const Look& look, const Outcome& outcome);

 private:
  // The highest that a meter has stood at a capture.
  struct Mark {
    std::optional<std::int64_t> first = {};
    std::int64_t highest = 0;
    void add(std::int64_t value);
    // Whether it is higher by `least`, and by this part of its whole rise.
    bool is_passed(std::int64_t value, std::int64_t least, double part) const;
  };
  struct Phase {
    std::int64_t age = 0, next = 1;
  };

  bool is_strict_;
  std::unordered_map<std::uint64_t, Phase> phases_;
  std::uint64_t phase_ = 0;
  std::int64_t step_ = 0, next_meters_ = 0, work_ = 0;
  std::int64_t suspect_since_ = 0, next_for_suspect_ = 0;
  std::int64_t far_since_ = 0, next_whole_ = 0, last_whole_ = 0, idle_wholes_ = 0;
  std::array<Mark, 5> meters_ = {};
  std::array<Mark, 5> unexplained_ = {};
};

}  // namespace tally::detail
