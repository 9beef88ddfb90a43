// Runs a training step on a meta device at one batch size after another, to tell how a fresh run would fare at each.
//
// The runs share a model, and only the first makes what is kept for good, such as the optimizer's state. Where that
// lands decides which segments can be returned later. So each run is only recorded, and then replayed on an allocator
// of its own, with those first allocations put back in.
#pragma once

#include <unordered_map>

#include "tally/analysis/collect/fit.h"
#include "tally/analysis/collect/update_cycle.h"
#include "tally/analysis/peak/peak.h"
#include "tally/engine/memory/runtime.h"
#include "tally/engine/tensor/tensor.h"

namespace tally::detail {

class Rehearsal final : MemoryObserver {
 public:
  // Blocks are numbered, since addresses come round again.
  struct Event {
    std::size_t block = 0;
    std::size_t bytes = 0;  // 0 where it is freed
  };
  using Trace = std::vector<Event>;

  Rehearsal(const std::function<void(std::int64_t)>& step, const FitOptions& options);
  Rehearsal(const Rehearsal&) = delete;
  Rehearsal& operator=(const Rehearsal&) = delete;
  ~Rehearsal();  // puts back the settings

  // Comes first, and finds what a first step keeps.
  void warm_up();
  Trace trace_of(std::int64_t batch_size);
  // The most that it reserves, or nothing if it runs out of memory.
  std::optional<std::int64_t> replay(const Trace& trace, std::optional<std::int64_t> limit) const;
  Peak peak_of(std::int64_t batch_size);

 private:
  struct Kept {
    Event allocation;
    std::size_t events_after = 0;  // in its step. The optimizer comes last, and what comes before varies with the batch
  };

  void memory_event(Device device, Action action, std::uintptr_t address, std::size_t size) noexcept override;
  Trace record(std::int64_t batch_size, int steps);
  void take_over_optimizer_state();

  const std::function<void(std::int64_t)>& step_;
  FitOptions options_;
  UpdateCycle cycle_{options_.device};
  Runtime& runtime_;
  std::optional<std::int64_t> outer_limit_;
  bool outer_caching_;
  Tensor outer_rng_state_;

  Vector<SegmentInfo> segments_;                            // at the start, with the blocks that no step frees
  std::vector<Kept> kept_;                                  // in order of allocation
  std::unordered_map<std::uintptr_t, std::size_t> blocks_;  // those that are alive and were made here, by address
  std::size_t next_block_ = 0;
  Trace recorded_;
};

}  // namespace tally::detail
