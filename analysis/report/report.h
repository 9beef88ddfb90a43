// The result of a growth check, as text, JSON or a page.
#pragma once

#include <cstdint>
#include <iosfwd>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "tally/analysis/growth/sample.h"
#include "tally/analysis/holder/finding.h"
#include "tally/engine/memory/breakdown.h"

namespace tally {

class GrowthReport;

namespace detail {

class Timeline;

// What a collector hands over to make a report.
struct Results {
  bool conclusive = false;
  GrowthRates per_step = {};
  std::vector<MemorySample> samples = {};
  std::vector<Finding> findings = {};
  MemoryBreakdown breakdown = {};
  std::shared_ptr<const Timeline> timeline = {};
  std::int64_t peak_live_bytes = 0;
  std::int64_t peak_reserved_bytes = 0;
};

const Results& results_of(const GrowthReport& report);

}  // namespace detail

class GrowthReport {
 public:
  static constexpr std::int64_t fewest_steps = detail::fewest_steps;

  GrowthReport() = default;
  explicit GrowthReport(detail::Results results) : results_(std::move(results)) {}

  bool grows() const;
  // False only for a GrowthMonitor::partial_report() on too few steps.
  bool conclusive() const { return results_.conclusive; }
  std::int64_t steps() const { return std::ssize(results_.samples); }
  const GrowthRates& per_step() const { return results_.per_step; }
  const std::vector<MemorySample>& samples() const { return results_.samples; }
  // Who holds what grows, largest first. Empty if nothing grows.
  const std::vector<Finding>& findings() const { return results_.findings; }
  // Of all devices, when the report was made.
  const MemoryBreakdown& breakdown() const { return results_.breakdown; }
  // Peaks within the watched steps, summed over devices.
  std::int64_t peak_live_bytes() const { return results_.peak_live_bytes; }
  std::int64_t peak_reserved_bytes() const { return results_.peak_reserved_bytes; }

  // "212 KiB and 9 graph nodes", "110 objects", "5.5 KiB of heap" or "nothing".
  std::string growth_per_step() const;
  std::string to_json() const;
  // A page with charts, the holder and the allocator's blocks, as one file that loads nothing.
  std::string to_html() const;
  void write_html(const std::string& path) const;

 private:
  friend const detail::Results& detail::results_of(const GrowthReport& report);

  detail::Results results_;
};

std::string to_string(const GrowthReport& report);
std::ostream& operator<<(std::ostream& out, const GrowthReport& report);

}  // namespace tally
