#include "tally/analysis/growth/judge.h"

#include <algorithm>
#include <vector>

#include "tally/analysis/growth/floor.h"
#include "tally/engine/core/fail.h"

namespace tally::detail {
namespace {

std::int64_t steps_needed(const GrowthOptions& options) {
  return std::max(fewest_steps, options.warmup.value_or(0) + 2 * floor_windows);
}

}  // namespace

GrowthRates judge(std::span<const Reading> readings, const GrowthOptions& options) {
  const std::int64_t steps = std::ssize(readings), warmup = std::min(steps, options.warmup.value_or((steps + 5) / 6));
  const auto rise = [&](auto value_of, double least = 0) {
    std::vector<std::int64_t> series;
    for (const Reading& reading : readings.subspan(warmup)) series.push_back(value_of(reading));
    return floor_rise(series, least);
  };
  const auto ledger_rise = [&](std::int64_t MemorySample::*field) {
    const double of_all = rise([&](const Reading& reading) { return reading.all.*field; });
    return of_all > 0 ? of_all : rise([&](const Reading& reading) { return reading.survivors.*field; });
  };

  GrowthRates rates;
  rates.tensor_bytes = ledger_rise(&MemorySample::tensor_bytes);
  rates.graph_nodes = ledger_rise(&MemorySample::graph_nodes);
  rates.objects = ledger_rise(&MemorySample::objects);
  // A graph that builds up, is let go once and builds up again is truncated backpropagation with a long period. The
  // gradients that its first backward leaves would make a rising floor of it.
  const auto nodes = [&](std::int64_t step) { return readings[step].all.graph_nodes; };
  std::int64_t graph_falls = 0;
  for (std::int64_t step = warmup + 1; step < steps; ++step) {
    graph_falls += nodes(step) < nodes(step - 1) && nodes(step - 1) > nodes(warmup);
  }
  if (graph_falls == 1 && rates.objects == 0) rates.tensor_bytes = 0;
  rates.reserved_bytes = rise([](const Reading& reading) { return reading.all.reserved_bytes; });
  if (steps > 0 && readings.front().all.foreign_bytes) {
    rates.foreign_bytes = rise([](const Reading& reading) { return reading.all.foreign_bytes.value_or(0); },
                               options.foreign_floor + slack_per_object * rates.objects);
  }
  return rates;
}

bool grows(const GrowthRates& rates) {
  return rates.tensor_bytes > 0 || rates.graph_nodes > 0 || rates.objects > 0 || rates.foreign_bytes.value_or(0) > 0;
}

bool is_conclusive(std::int64_t steps, const GrowthOptions& options) { return steps >= steps_needed(options); }

void check_options(const char* operation, const GrowthOptions& options) {
  if (options.warmup.value_or(0) < 0) fail(operation, "expected a warmup of 0 or more, got {}", *options.warmup);
  if (!(options.foreign_floor >= 0))
    fail(operation, "expected a foreign_floor of 0 or more, got {}", options.foreign_floor);
}

void require_enough_steps(const char* operation, std::int64_t steps, const GrowthOptions& options) {
  if (is_conclusive(steps, options)) return;
  fail(operation, "expected at least {} steps to judge growth{}, got {}", steps_needed(options),
       options.warmup ? text(" after a warmup of {}", *options.warmup) : "", steps);
}

}  // namespace tally::detail
