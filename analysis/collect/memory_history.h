// Recording the allocators' history, and saving it as PyTorch's memory snapshots. See docs/snapshots.md.
#pragma once

#include <cstdint>
#include <string>

namespace tally {

struct MemoryHistoryOptions {
  bool enabled = true;
  std::int64_t max_entries = 1'000'000;  // allocations, frees and segments kept for each device; the oldest go first
};

// Starts or stops recording every allocation and free, with its source line. Either way the history so far is dropped.
void record_memory_history(const MemoryHistoryOptions& options = {});

// Saves every device's segments and history: as JSON if the name ends in .json, and otherwise as a pickle.
void dump_snapshot(const std::string& path);

}  // namespace tally
