// The heap outside the ledger, for one growth check. Each block has its whole stack, and the operation that it is
// under.
#pragma once

#include "tally/analysis/holder/foreign.h"
#include "tally/analysis/process/heap_windows.h"

namespace tally::detail {

class HeapWatch {
 public:
  explicit HeapWatch(const GrowthOptions& options);

  // Ends that step. Returns the bytes of the recorded blocks that are alive, or nothing where none can be recorded.
  std::optional<std::int64_t> step(std::int64_t step);
  // By line, largest first. Empty if they gain no more than the floor together.
  std::vector<NativePile> piles(std::int64_t steps, bool tensors_are_level, std::vector<std::string>& notes) const;
  // For the check's own large work, which that total must leave out.
  void book(const std::function<void()>& work) { own_bytes_ += book_heap_of(work); }

 private:
  void read_totals(std::int64_t step);
  // What malloc's total gains beyond the piles, if it is too much to be noise: a record has its limits.
  std::optional<NativePile> unrecorded(std::int64_t steps, double recorded_rate) const;

  double floor_;
  std::optional<std::int64_t> warmup_;
  Floor total_;  // malloc's, less all that is known
  std::int64_t own_bytes_ = 0;
  HeapWindows windows_;
  std::int64_t next_meters_ = 0;
};

}  // namespace tally::detail
