// The verdict, from one reading after each step.
#pragma once

#include <span>

#include "tally/analysis/growth/sample.h"

namespace tally::detail {

struct Reading {
  MemorySample all;
  // Without what the last two steps made. One object a step that is never freed shows here, however much the number
  // of short-lived ones varies.
  MemorySample survivors;
};

// Each leaked object costs a little heap that the ledger cannot see: malloc's slack, and its place in a container.
inline constexpr double slack_per_object = 48;

GrowthRates judge(std::span<const Reading> readings, const GrowthOptions& options);
bool grows(const GrowthRates& rates);
bool is_conclusive(std::int64_t steps, const GrowthOptions& options);

// These throw in the name of `operation`.
void check_options(const char* operation, const GrowthOptions& options);
void require_enough_steps(const char* operation, std::int64_t steps, const GrowthOptions& options);

}  // namespace tally::detail
