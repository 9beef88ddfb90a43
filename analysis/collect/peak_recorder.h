// Keeps a ledger of the engine's blocks, from which a report explains the peak.
#pragma once

#include <future>

#include "tally/analysis/process/tensor_ledger.h"
#include "tally/engine/autograd/node.h"
#include "tally/engine/memory/allocator.h"

namespace tally::detail {

// It hears the allocators by itself, and autograd through the tracer.
class PeakRecorder {
 public:
  explicit PeakRecorder(std::optional<Device> only = {});
  ~PeakRecorder();
  PeakRecorder(const PeakRecorder&) = delete;
  PeakRecorder& operator=(const PeakRecorder&) = delete;

  void step_ends();
  // The work is done when the result is first asked for.
  std::shared_future<Peaks> read(std::int64_t most_reserved = 0, bool with_lines = true) const;

  // The rest are for every recorder. This visits each live tensor. A block that dies before any visit gets its role
  // from what autograd did with it.
  static void find_roles();
  static void note_saved(const Node& node) noexcept;
  static void note_used(const Node& node) noexcept;
  static void backward_begins() noexcept;
  static void backward_ends(bool retains_graph) noexcept;
  static std::string lines_at_refusal();

 private:
  friend class Recorders;
  std::optional<Device> only_;
  TensorLedger ledger_;
  bool has_failed_ = false;
};

}  // namespace tally::detail
