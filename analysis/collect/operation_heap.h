// Which operations the heap grows under, from a reading before and after each.
#pragma once

#include <atomic>
#include <chrono>
#include <mutex>

#include "tally/analysis/collect/notes.h"
#include "tally/analysis/holder/diagnose.h"

namespace tally::detail {

class OperationHeap {
 public:
  // Only whole steps count, and only those in which the heap rose. The next is measured if that is `wanted`, and the
  // readings would not take too long.
  void next_step(bool wanted);
  void reset();
  HeapRises rises() const;

  // Around the outermost operations, which are the ones that the user called. `node` is null in a forward.
  void begin(const char* name, const Object* node);
  void end();

 private:
  using Clock = std::chrono::steady_clock;
  void finish_step();

  mutable std::mutex lock_;
  std::atomic<bool> measuring_ = false;
  std::atomic<std::int64_t> operations_ = 0;  // in this step, roughly where there are threads
  struct State {
    Clock::time_point started = Clock::now(), step_started = {};
    Clock::duration spent = {};
    std::int64_t heap_before = 0, in_all = 0, steps = 0, measured_steps = 0, rising_steps = 0;
    Vector<HeapRise> of_this_step = {}, of_rising_steps = {};
  } state_;
};

}  // namespace tally::detail
