// What one device's history shows. docs/snapshots.md gives the rules and their limits.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tally/analysis/peak/moment.h"
#include "tally/analysis/snapshot/snapshot.h"

namespace tally::detail::snapshots {

enum class Phase : std::uint8_t { forward, backward, optimizer };  // `forward` is all other work too

// The outermost call on a stack whose loops are over layers or parameters, and so not over steps: that of a model, a
// constructor, a loader of weights, an optimizer or the backward pass.
struct Call {
  static constexpr std::uint32_t backward_id = 1;  // it is one call, whichever nodes it runs

  std::uint32_t id = 0;    // equal for calls from the same place; 0 if there is no such call
  std::uint32_t path = 0;  // equal for stacks with the same Python frames
  Phase phase = Phase::forward;
  bool is_model = false;
  bool has_own_code = false;  // inside it, as against PyTorch's alone
};

// Call stacks as the user reads them.
class Sites {
 public:
  explicit Sites(const Snapshot& snapshot);

  // It has at most three of the user's frames. Its library line is an installed package's, or else PyTorch's.
  Origin origin(std::uint32_t stack) const;
  bool has_line(std::uint32_t stack) const { return !sites_[stack].lines.empty(); }
  Names names() const {
    return {[this](SiteId stack) { return origin(stack); }};
  }
  // Stacks with the same innermost line get the same number, which is the first such stack.
  std::uint32_t line_of(std::uint32_t stack) const { return sites_[stack].line; }
  const Call& call(std::uint32_t stack) const { return sites_[stack].call; }

 private:
  struct Site {
    std::vector<Frame> lines = {};
    std::optional<Frame> library = {};
    std::uint32_t line = 0;
    Call call = {};
  };
  std::vector<Site> sites_;
};

// One block, from the event that allocated it to the one that freed it.
struct Lifetime {
  static constexpr std::int64_t before_trace = -1, never = INT64_MAX;

  std::uintptr_t address = 0;
  std::int64_t bytes = 0;  // as requested
  std::uint32_t stack = 0;
  std::int64_t allocated_at = before_trace, freed_at = never;

  std::size_t rounded_bytes() const;  // as the allocator rounds the request
};
std::vector<Lifetime> lifetimes_of(const DeviceHistory& device);
// False if the events do not lead to the final blocks, as when frees were left out of the recording.
bool is_complete(const DeviceHistory& device, std::span<const Lifetime> lifetimes);
// The out-of-memory event that no allocation follows. An earlier one was caught, as by a search for the batch size.
std::optional<std::int64_t> fatal_oom(const DeviceHistory& device);

struct Level {
  std::int64_t requested = 0, reserved = 0;
};

struct Usage {
  // At the end. Reserved is live, what rounding adds to it, and cached.
  std::int64_t live = 0, reserved = 0, cached = 0;
  std::int64_t fragmented = 0;  // cached in segments that are partly in use, so that empty_cache() cannot return it
  std::int64_t largest_free_block = 0;
  std::vector<PeakLine> live_lines = {};

  std::vector<Level> levels = {};  // at the start, and after each event
  Level peak = {};
  std::int64_t peak_event = Lifetime::before_trace;
  std::optional<std::int64_t> oom_event = {};  // the last
};
Usage usage_of(const DeviceHistory& device, std::span<const Lifetime> lifetimes, const Sites& sites);
// `steps` are the events at which they begin.
Peaks peaks_of(const DeviceHistory& device, std::span<const Lifetime> lifetimes, const Sites& sites, const Usage& usage,
               std::span<const std::int64_t> steps);

struct Growth {
  static constexpr std::int64_t fewest_steps = 5;

  // A loop whose turns may be the layers of one forward pass.
  struct Doubt {
    std::uint32_t stack = 0;
    std::int64_t turns = 0;
  };

  std::vector<std::int64_t> steps = {};  // the event at which each begins; empty if there are too few
  bool by_optimizer = false;             // its steps were counted, and not those of a line
  std::vector<PeakLine> lines = {};      // fastest first
  std::vector<PeakLine> released = {};   // lines that grew until the last step, and were freed after it
  std::vector<PeakLine> rising = {};     // lines that rose too few times to tell, largest first
  std::optional<Doubt> doubted = {};     // only if there are too few steps

  bool is_in_doubt() const { return lines.empty() && !(released.empty() && rising.empty()); }
};
// Only for a complete trace: without its frees, every line would seem to grow.
Growth growth_of(const DeviceHistory& device, std::span<const Lifetime> lifetimes, const Sites& sites);

}  // namespace tally::detail::snapshots
