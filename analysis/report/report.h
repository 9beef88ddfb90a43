// The result of a growth check, as text, JSON or a page.
#pragma once

#include <cstdint>
#include <functional>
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

class Samples;
class Timeline;
struct Balance;
struct Judgement;
struct Peaks;

// What a collector hands over to make a report.
struct Results {
  bool conclusive = false;
  GrowthRates per_step = {};
  std::shared_ptr<const Samples> samples = {};
  std::vector<Finding> findings = {};
  MemoryBreakdown breakdown = {};
  std::shared_ptr<const Timeline> timeline = {};
  std::int64_t peak_live_bytes = 0;
  std::int64_t peak_reserved_bytes = 0;
  GrowthVerdict verdict = GrowthVerdict::inconclusive;
  std::int64_t since = 0;
  bool began_late = false;
  GraphRamp ramp = {};
  std::vector<std::string> notes = {};
  std::shared_ptr<const Balance> balance = {};  // of a script
  std::function<const Peaks&()> peaks = {};     // their lines are slow to find, and a test that passes needs none
};

// Adds the verdict to the results, and puts the largest finding first.
GrowthReport make_report(Judgement judgement, Results results);
const Results& results_of(const GrowthReport& report);

}  // namespace detail

class GrowthReport {
 public:
  GrowthReport() = default;
  explicit GrowthReport(detail::Results results) : results_(std::move(results)) {}

  GrowthVerdict verdict() const { return results_.verdict; }
  // True if it grows or ramps.
  bool grows() const { return verdict() == GrowthVerdict::grows || verdict() == GrowthVerdict::ramps; }
  // The step that made the first of what has been kept since. 0 unless the verdict is `grows`.
  std::int64_t since_step() const { return results_.since; }
  const GraphRamp& ramp() const { return results_.ramp; }
  // What is worth knowing, and is no leak.
  const std::vector<std::string>& notes() const { return results_.notes; }
  // False only for a GrowthMonitor::partial_report() on too few steps.
  bool conclusive() const { return results_.conclusive; }
  std::int64_t steps() const;
  const GrowthRates& per_step() const { return results_.per_step; }
  // One for each step. After some 32,000 that differ, only every so many are exact, and those between repeat them.
  const std::vector<MemorySample>& samples() const;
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
  std::string to_html(const std::string& title = "your loop") const;
  void write_html(const std::string& path) const;

 private:
  friend const detail::Results& detail::results_of(const GrowthReport& report);

  detail::Results results_;
};

// "flat", "grows", "ramps" or "inconclusive".
const char* to_string(GrowthVerdict verdict);
std::ostream& operator<<(std::ostream& out, GrowthVerdict verdict);

std::string to_string(const GrowthReport& report);
std::ostream& operator<<(std::ostream& out, const GrowthReport& report);

}  // namespace tally
