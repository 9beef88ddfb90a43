// Does a loop grow? docs/growth.md gives the rule and its limits.
#pragma once

#include <cstdint>
#include <functional>
#include <iosfwd>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tally/analysis/holder/finding.h"
#include "tally/engine/memory/breakdown.h"

namespace tally {

class GrowthReport;

namespace detail {
class Timeline;
class Watch;
const Timeline* timeline_of(const GrowthReport& report);  // null if it has none
}  // namespace detail

struct GrowthOptions {
  std::int64_t steps = 30;                  // how often check_growth calls the step
  std::optional<std::int64_t> warmup = {};  // steps left unjudged at the start; a sixth of them by default
  double foreign_floor = 64;                // heap growth below this many bytes a step passes, as a log of numbers does
  bool trace = true;                        // once growth is seen, trace references to name their holder
};

// The whole process after one step, over all devices.
struct MemorySample {
  std::int64_t tensor_bytes = 0;
  std::int64_t reserved_bytes = 0;
  std::int64_t graph_nodes = 0;
  std::int64_t objects = 0;                        // all counted objects, the nodes among them
  std::optional<std::int64_t> foreign_bytes = {};  // the heap outside the ledger; empty where it cannot be read
};

// How fast each floor rises, or 0 if it does not.
struct GrowthRates {
  double tensor_bytes = 0;
  double graph_nodes = 0;
  double objects = 0;
  std::optional<double> foreign_bytes = {};
  double reserved_bytes = 0;  // alone, this is cache or fragmentation, and no leak
};

class GrowthReport {
 public:
  static constexpr std::int64_t fewest_steps = 12;

  bool grows() const;
  // False only for a GrowthMonitor::partial_report() on too few steps.
  bool conclusive() const { return conclusive_; }
  std::int64_t steps() const { return std::ssize(samples_); }
  const GrowthRates& per_step() const { return per_step_; }
  const std::vector<MemorySample>& samples() const { return samples_; }
  // Who holds what grows, largest first. Empty if nothing grows.
  const std::vector<Finding>& findings() const { return findings_; }
  // Of all devices, when the report was made.
  const MemoryBreakdown& breakdown() const { return breakdown_; }
  // Peaks within the watched steps, summed over devices.
  std::int64_t peak_live_bytes() const { return peak_live_bytes_; }
  std::int64_t peak_reserved_bytes() const { return peak_reserved_bytes_; }

  // "212 KiB and 9 graph nodes", "110 objects", "5.5 KiB of heap" or "nothing".
  std::string growth_per_step() const;
  std::string to_json() const;
  // A page with charts, the holder and the allocator's blocks, as one file that loads nothing.
  std::string to_html() const;
  void write_html(const std::string& path) const;

 private:
  friend class detail::Watch;
  friend const detail::Timeline* detail::timeline_of(const GrowthReport& report);

  std::vector<MemorySample> samples_;
  GrowthRates per_step_;
  std::vector<Finding> findings_;
  MemoryBreakdown breakdown_;
  std::shared_ptr<const detail::Timeline> timeline_;
  std::int64_t peak_live_bytes_ = 0;
  std::int64_t peak_reserved_bytes_ = 0;
  bool conclusive_ = false;
};

std::string to_string(const GrowthReport& report);
std::ostream& operator<<(std::ostream& out, const GrowthReport& report);

// Watches a loop from inside: call step() at the same point of every iteration.
class GrowthMonitor {
 public:
  explicit GrowthMonitor(const GrowthOptions& options = {});
  GrowthMonitor(GrowthMonitor&&) noexcept;
  GrowthMonitor& operator=(GrowthMonitor&&) noexcept;
  ~GrowthMonitor();

  void step();
  // Judges all steps so far. Too few is an error, never a pass.
  GrowthReport report() const;
  // For a loop that was cut short, as by running out of memory: the best reading of however few steps there were.
  GrowthReport partial_report() const;

 private:
  std::unique_ptr<detail::Watch> watch_;
};

// Calls `step` options.steps times, and judges the memory between calls.
GrowthReport check_growth(const std::function<void()>& step, const GrowthOptions& options = {});

}  // namespace tally
