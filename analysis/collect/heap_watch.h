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
  std::vector<NativePile> piles(std::vector<std::string>& notes) const;

 private:
  double floor_;
  HeapWindows windows_;
  std::int64_t next_meters_ = 0;
};

}  // namespace tally::detail
