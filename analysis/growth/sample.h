// What a growth check is asked, and what it measures.
#pragma once

#include <cstdint>
#include <optional>

namespace tally {

namespace detail {
inline constexpr std::int64_t fewest_steps = 12;  // to judge
}

struct GrowthOptions {
  std::int64_t steps = 30;                  // how often check_growth calls the step
  std::optional<std::int64_t> warmup = {};  // steps left unjudged at the start; a sixth of them by default
  double foreign_floor = 64;                // heap growth below this many bytes a step passes, as a log of numbers does
  bool trace = true;                        // record where references are stored, to name their holder
  // Growth that is meant, as of a key-value cache: tensors with no graph may gain this many bytes a step.
  double allowed_bytes_per_step = 0;
};

enum class GrowthVerdict : std::uint8_t {
  flat,
  grows,
  ramps,         // graphs that no backward uses pile up, and are let go now and then
  inconclusive,  // too few steps, and no sign of either
};

// How high unused graphs piled up before they were let go.
struct GraphRamp {
  std::int64_t graph_nodes = 0;
  std::int64_t steps = 0;
};

// The whole process after one step, over all devices.
struct MemorySample {
  std::int64_t tensor_bytes = 0;
  std::int64_t reserved_bytes = 0;
  std::int64_t graph_nodes = 0;
  std::int64_t objects = 0;                        // all counted objects, the nodes among them
  std::optional<std::int64_t> foreign_bytes = {};  // the heap outside the ledger; empty where it cannot be read

  bool operator==(const MemorySample&) const = default;
};

// What is kept for good in a step, or 0.
struct GrowthRates {
  double tensor_bytes = 0;
  double graph_nodes = 0;
  double objects = 0;
  std::optional<double> foreign_bytes = {};
  double reserved_bytes = 0;  // alone, this is cache or fragmentation, and no leak
};

}  // namespace tally
