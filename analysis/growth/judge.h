// The verdict, from plain series. docs/growth.md gives the rule in words.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "tally/analysis/growth/census.h"
#include "tally/analysis/growth/sample_log.h"

namespace tally::detail {

// All that is measured of a loop.
struct Series {
  Census census;
  SampleLog totals = {};
  Floor live = {}, reserved = {};
};

// What the verdict holds against one family.
struct Suspicion {
  bool grows = false;
  std::int64_t since = 0;  // the step that made the first of what it has kept
  GraphRamp ramp = {};

  explicit operator bool() const { return grows || ramp.graph_nodes > 0; }
};

// Two piles that rise side by side.
inline GraphRamp added(GraphRamp a, GraphRamp b) { return {a.graph_nodes + b.graph_nodes, std::max(a.steps, b.steps)}; }

struct Judgement {
  GrowthVerdict verdict = GrowthVerdict::inconclusive;
  GrowthRates rates = {};
  std::int64_t since = 0;  // 0 unless it grows
  bool began_late = false;
  GraphRamp ramp = {};
  std::vector<Suspicion> families = {};
  std::vector<std::string> notes = {};
};

GrowthVerdict verdict_from(bool grows, bool ramps, bool is_conclusive);

// In the steps that made the objects, which become survivors later.
Trend trend_of(const Family& family, std::int64_t steps, std::int64_t warmup);
// `heap` is the sum of the piles outside the ledger.
Judgement judge(const Series& series, const GrowthOptions& options, Trend heap = {});

std::int64_t default_warmup(std::int64_t steps);
bool is_conclusive(std::int64_t steps, const GrowthOptions& options);

// These throw in the name of `operation`.
void check_options(const char* operation, const GrowthOptions& options);
void require_enough_steps(const char* operation, std::int64_t steps, const GrowthOptions& options);

}  // namespace tally::detail
