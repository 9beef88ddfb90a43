#include "tally/analysis/collect/operation_heap.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "tally/analysis/collect/heap.h"

namespace tally::detail {
namespace {

// The operation that this thread is in, with the heap as it began. No name if it is not measured.
constinit thread_local HeapRise current_operation = {};

void add_rise(Vector<HeapRise>& rises, const HeapRise& rise) {
  const auto same = std::ranges::find_if(rises, [&](const HeapRise& other) {
    return other.site == rise.site && other.operation == rise.operation && other.backward == rise.backward;
  });
  if (same != rises.end()) {
    same->bytes += rise.bytes;
  } else if (rise.bytes != 0) {
    rises.push_back(rise);
  }
}

}  // namespace

void OperationHeap::next_step(bool wanted) {
  // Readings may take this long, and this share of the run besides.
  constexpr std::chrono::milliseconds allowance(250);
  constexpr int one_part_in = 10;
  constexpr int steps_per_doubling = 4;  // of the run, since a leak may begin at any time

  const std::int64_t operations = operations_.load(std::memory_order_relaxed);
  if (operations == 0) return;  // two monitors may mark the same step
  operations_.store(0, std::memory_order_relaxed);
  if (!wanted && !measuring_) return;

  const std::lock_guard guard(lock_);
  if (measuring_) finish_step();
  const Clock::time_point now = Clock::now();
  const bool affordable =
      state_.spent + 2 * operations * heap_reading_time() <= allowance + (now - state_.started) / one_part_in;
  const auto doublings = static_cast<std::int64_t>(std::bit_width(static_cast<std::uint64_t>(++state_.steps)));
  measuring_ = wanted && affordable && state_.rising_steps < steps_per_doubling * doublings;
  if (!measuring_) return;
  state_.step_started = now;
  state_.heap_before = foreign_heap_bytes().value_or(0);
}

void OperationHeap::finish_step() {
  state_.spent += Clock::now() - state_.step_started;
  ++state_.measured_steps;
  if (const std::int64_t rise = foreign_heap_bytes().value_or(0) - state_.heap_before; rise > 0) {
    for (const HeapRise& each : state_.of_this_step) add_rise(state_.of_rising_steps, each);
    state_.in_all += rise;
    ++state_.rising_steps;
  }
  state_.of_this_step.clear();
}

void OperationHeap::reset() {
  const std::lock_guard guard(lock_);
  measuring_ = false;
  state_ = {};
}

HeapRises OperationHeap::rises() const {
  const std::lock_guard guard(lock_);
  return {{state_.of_rising_steps.begin(), state_.of_rising_steps.end()}, state_.in_all, state_.measured_steps};
}

void OperationHeap::begin(const char* name, const Object* node) {
  operations_.store(operations_.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
  if (!measuring_.load(std::memory_order_relaxed)) return;
  const StackId site = node ? birthplace(*node) : capture_stack();
  current_operation = {name, node != nullptr, site, foreign_heap_bytes().value_or(0)};
}

void OperationHeap::end() {
  constexpr std::chrono::seconds longest_step(5);  // for one with far more operations than the step before
  if (!current_operation.operation) return;
  HeapRise rise = std::exchange(current_operation, {});
  rise.bytes = foreign_heap_bytes().value_or(0) - rise.bytes;
  const std::lock_guard guard(lock_);
  if (!measuring_) return;
  add_rise(state_.of_this_step, rise);
  if (Clock::now() - state_.step_started < longest_step) return;
  state_.spent += longest_step;
  state_.of_this_step.clear();
  measuring_ = false;
}

}  // namespace tally::detail
