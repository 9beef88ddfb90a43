#pragma once

#include "engine/check.h"
#include "scenario.h"

using scenarios::find_scenario;
using scenarios::Result;
using scenarios::Run;
using scenarios::Settings;

inline Result run(const std::string& name, Settings settings = {}) {
  if (!settings.full) settings.steps = 18;
  return Run::of(find_scenario(name), settings);
}

// Live and reserved bytes over all devices, and objects.
inline std::vector<std::int64_t> everything() {
  empty_cache();
  std::vector<std::int64_t> totals = {0, 0, ledger().objects()};
  for (const Device device : devices_in_use()) {
    totals[0] += memory_stats(device).requested_bytes.current;
    totals[1] += memory_stats(device).reserved_bytes.current;
  }
  return totals;
}

inline bool noted(const Result& result, const std::string& part) {
  return std::any_of(result.notes.begin(), result.notes.end(), [&](const auto& note) { return contains(note, part); });
}

// Every finding has this cause, and a line that the scenario marks as its fault.
inline void check_findings(const Result& result, Cause cause, std::size_t count,
                           const std::string& source = "THE FAULT") {
  CAPTURE(result.report);
  CHECK(result.report.findings().size() == count);
  for (const Finding& finding : result.report.findings()) {
    CHECK(finding.cause == cause);
    CHECK(contains(finding.lines.at(0).text, source));
  }
  for (const Finding& finding : result.findings()) {
    CHECK(!finding.lines.empty());
    for (const SourceLine& line : finding.lines) CHECK((!line.file.ends_with("/run.cpp") && line.file != __FILE__));
  }
}
