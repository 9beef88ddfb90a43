// When the heap is recorded. A window of a few steps opens at each doubling of the run, and when a meter rises. After
// it, only the frees of suspects' blocks are heard, and nothing if there are none. Nothing here goes by the clock.
#pragma once

#include <memory>
#include <set>

#include "tally/analysis/process/heap_hooks.h"

namespace tally::detail {

class HeapWindows {
 public:
  struct Options {
    // A window stays open until it has recorded so many blocks, since until then it has cost little.
    std::int64_t blocks_in_first = 0, blocks_in_later = 0;
    double least_rate = 0;  // bytes a step: piles that gain less together are not followed
    bool places_are_stacks = false;
    std::optional<std::int64_t> warmup = {};
  };
  HeapWindows(HeapContext& context, const Options& options);
  ~HeapWindows() { close(); }
  HeapWindows(const HeapWindows&) = delete;
  HeapWindows& operator=(const HeapWindows&) = delete;

  // Between two steps, call these in turn. In between, the window that is about to close still has all its blocks.
  void end_step();
  void begin_step(std::int64_t step);
  // Forgets all. The next step opens a first window.
  void close();

  // Memory that nothing else explains. Each of the two meters has its own least rise.
  void take_meters(std::optional<std::int64_t> heap, std::optional<std::int64_t> resident);
  // Keeps a window open for the next steps, or opens one.
  void open_for(std::int64_t steps) { open_until_ = std::max(open_until_, step_ + steps); }
  // Its blocks are no leak, and are not followed.
  void excuse(HeapPlace place) { excused_.insert(place); }

  bool is_available() const { return is_available_; }
  Listening listening() const { return listening_; }
  bool is_open() const { return listening_ == Listening::to_all; }
  // Whether the two calls before that step would do nothing.
  bool is_idle_in(std::int64_t step) const {
    return listening_ == Listening::no && step < next_window_ && step > open_until_;
  }
  bool is_closing() const { return is_closing_; }
  std::int64_t age() const { return record_->steps() - opened_at_; }  // of the last window, in steps

  // Their steps are the run's, and their gains are reckoned for the steps between windows too.
  std::vector<HeapPile> piles() const;
  std::int64_t recorded_bytes() const;
  std::int64_t own_bytes() const;
  // Read it only with the heap locked.
  const HeapRecord& record() const { return *record_; }

 private:
  bool is_belied(const HeapPile& pile, std::int64_t since) const;
  void end_window();
  void set(Listening listening);

  HeapContext& context_;
  Options options_;
  std::unique_ptr<HeapRecord> record_;
  std::set<HeapPlace> excused_;
  Listening listening_ = Listening::no;
  bool is_available_ = true, is_closing_ = false;
  std::int64_t step_ = 0, next_window_ = 0, open_until_ = 0, opened_at_ = 0, allocations_until_ = 0;
  std::vector<std::pair<std::int64_t, std::int64_t>> starts_;  // of each window, by the record's clock and the run's
  struct Mark {
    std::optional<std::int64_t> level = {};
    std::int64_t step = 0, windows = 0;
  };
  using Level = std::pair<std::int64_t, std::int64_t>;  // a step, and the heap then
  std::vector<Level> heap_levels_;
  std::array<Mark, 2> marks_ = {};
};

}  // namespace tally::detail
