#include "tally/analysis/growth/judge.h"

#include <algorithm>
#include <cmath>

#include "tally/engine/core/bytes.h"
#include "tally/engine/core/fail.h"

namespace tally::detail {
namespace {

std::int64_t steps_needed(const GrowthOptions& options) {
  constexpr std::int64_t fewest_after_warmup = 10;
  return std::max(fewest_steps, options.warmup.value_or(0) + fewest_after_warmup);
}

std::int64_t warmup_of(const Series& series, const GrowthOptions& options) {
  return options.warmup.value_or(default_warmup(series.census.steps()));
}

double bytes_of(const Family& family, double amount) {
  return family.kind == FamilyKind::swelling ? amount : amount * family.mean_bytes();
}

// The height of a pile that was let go, with the objects that were too young to be counted.
std::int64_t full_amount(const Floor::Release& pile) {
  return pile.amount + (pile.amount * survivor_age + pile.steps / 2) / pile.steps;
}

// Truncated backpropagation piles up graphs too, but a backward then uses them. It may drop a last, shorter pile.
GraphRamp ramp_of(const Family& family, std::int64_t warmup) {
  const bool ramps = family.kind == FamilyKind::node && family.unused_pile_step > warmup &&
                     family.unused_pile.steps > family.used_pile.steps;
  return ramps ? GraphRamp{full_amount(family.unused_pile), family.unused_pile.steps + survivor_age} : GraphRamp();
}

// A loop that was cut short has hardly any survivors yet. The best reading is whether a total rose at every step.
void read_few_steps(const SampleLog& totals, GrowthRates& rates) {
  const std::int64_t first = 2, last = totals.steps();
  const auto rate = [&](std::int64_t MemorySample::*field) {
    for (std::int64_t step = first; step < last; ++step) {
      if (totals.at(step + 1).*field <= totals.at(step).*field) return 0.0;
    }
    return static_cast<double>(totals.at(last).*field - totals.at(first).*field) / static_cast<double>(last - first);
  };
  if (last <= first || rate(&MemorySample::objects) == 0) return;
  rates.tensor_bytes = rate(&MemorySample::tensor_bytes);
  rates.graph_nodes = rate(&MemorySample::graph_nodes);
  rates.objects = rate(&MemorySample::objects);
}

void note_cleared_tensors(std::span<const Family> families, std::vector<std::string>& notes) {
  double bytes = 0;
  std::int64_t steps = 0;
  for (const Family& family : families) {
    if (!family.is_plain || family.unused_pile.steps == 0) continue;
    const Floor::Release& pile = family.unused_pile;
    bytes +=
        bytes_of(family, static_cast<double>(family.kind == FamilyKind::swelling ? pile.amount : full_amount(pile)));
    steps = std::max(steps, pile.steps + survivor_age);
  }
  if (steps == 0) return;
  notes.push_back(text("tensors with no graph pile up for as many as {} steps, to about {}, and are then let go", steps,
                       format_bytes(bytes)));
}

}  // namespace

Trend trend_of(const Family& family, std::int64_t steps, std::int64_t warmup) {
  if (family.kind == FamilyKind::swelling) return family.floor.byte_trend(steps, warmup);
  Trend trend = family.floor.count_trend(steps, warmup + survivor_age);
  if (trend.grows) trend.since -= survivor_age;
  return trend;
}

GrowthVerdict verdict_from(bool grows, bool ramps, bool is_conclusive) {
  if (grows || ramps) return grows ? GrowthVerdict::grows : GrowthVerdict::ramps;
  return is_conclusive ? GrowthVerdict::flat : GrowthVerdict::inconclusive;
}

Judgement judge(const Series& series, const GrowthOptions& options, Trend heap) {
  const std::int64_t steps = series.census.steps(), warmup = warmup_of(series, options);
  const std::span<const Family> families = series.census.families();
  Judgement result;
  GrowthRates& rates = result.rates;

  // Storages cannot pile up unless tensors or nodes do, and are often shared with innocent ones. So they give only the
  // rate in bytes.
  std::vector<Trend> trends;
  bool any_grows = false;
  for (const Family& family : families)
    any_grows |= trends.emplace_back(trend_of(family, steps, warmup)).grows && family.kind != FamilyKind::storage;
  double plain_bytes = 0;
  for (std::size_t i = 0; i < families.size(); ++i) {
    const Family& family = families[i];
    const double rate = any_grows ? trends[i].rate : 0;
    rates.tensor_bytes += bytes_of(family, rate);
    if (family.kind == FamilyKind::node) rates.graph_nodes += rate;
    if (family.kind != FamilyKind::swelling) rates.objects += rate;
    if (family.is_plain) plain_bytes += bytes_of(family, rate);
  }
  // Each leaked object takes a little heap that the ledger cannot see: its place in a container.
  constexpr double slack_per_object = 48;
  if (heap.rate <= options.foreign_floor + slack_per_object * rates.objects) heap = {};
  if (steps > 0 && series.totals.at(1).foreign_bytes) rates.foreign_bytes = heap.rate;
  rates.reserved_bytes = series.reserved.count_trend(steps, warmup).rate;

  // A storage may be older than the tensor that keeps it. With no graph growing, all are plain.
  if (rates.graph_nodes == 0) plain_bytes = rates.tensor_bytes;
  const double allowed = options.allowed_bytes_per_step;
  const bool plain_is_allowed = allowed > 0 && std::floor(plain_bytes) <= allowed;
  bool rose_too_rarely = false;
  const auto consider = [&](const Trend& trend) {
    rose_too_rarely |= !trend.grows && trend.rises > 0 && trend.rises <= 2;
    if (!trend.grows || (result.since > 0 && result.since <= trend.since)) return;
    result.since = trend.since;
    result.began_late = trend.began_late;
  };
  for (std::size_t i = 0; i < families.size(); ++i) {
    if (families[i].kind == FamilyKind::storage || (families[i].is_plain && plain_is_allowed)) trends[i] = {};
    consider(trends[i]);
    const Suspicion& suspicion = result.families.emplace_back(
        Suspicion{trends[i].grows, trends[i].since, trends[i].grows ? GraphRamp() : ramp_of(families[i], warmup)});
    result.ramp = added(result.ramp, suspicion.ramp);
  }
  // A container that doubles knows less well when a leak began.
  if (result.since == 0) consider(heap);

  const bool conclusive = is_conclusive(steps, options);
  if (!conclusive && rates.objects == 0 && allowed == 0) {
    read_few_steps(series.totals, rates);
    if (rates.objects > 0) result.since = 1;
  }
  result.verdict = verdict_from(result.since > 0, result.ramp.graph_nodes > 0, conclusive);

  std::vector<std::string>& notes = result.notes;
  if (plain_bytes > 0 && allowed > 0) {
    notes.push_back(text("tensors with no graph grow by {} a step, {} the {} allowed", format_bytes(plain_bytes),
                         plain_is_allowed ? "within" : "more than", format_bytes(allowed)));
  }
  note_cleared_tensors(families, notes);
  const auto outlasts_its_pile = [&](const Family& family) {
    const std::int64_t longest = std::max(family.unused_pile.steps, family.used_pile.steps);
    return longest > 0 && family.floor.last_rise() - family.floor.first_rise() > longest + longest / 4;
  };
  if (result.verdict != GrowthVerdict::grows && std::ranges::any_of(families, outlasts_its_pile))
    notes.emplace_back(
        "a pile is now higher than any that was let go. If it is never let go, more steps will show a leak");
  if (result.verdict != GrowthVerdict::flat) return result;
  if (const Trend live = series.live.count_trend(steps, warmup); live.grows && rates.tensor_bytes == 0) {
    notes.push_back(
        text("live memory rises by {} a step, though no object is kept: batches that get longer, or a tensor that is "
             "rebuilt larger each time",
             format_bytes(live.rate)));
  } else if (rates.reserved_bytes > 0 && !live.grows) {
    notes.push_back(
        text("reserved memory rises by {} a step while live memory does not: cache or fragmentation, no leak",
             format_bytes(rates.reserved_bytes)));
  }
  if (rose_too_rarely)
    notes.emplace_back(
        "something was kept once or twice after the warm-up: a leak on rare steps needs more steps to show");
  return result;
}

std::int64_t default_warmup(std::int64_t steps) { return (steps + 5) / 6; }

bool is_conclusive(std::int64_t steps, const GrowthOptions& options) { return steps >= steps_needed(options); }

void check_options(const char* operation, const GrowthOptions& options) {
  if (options.warmup.value_or(0) < 0) fail(operation, "expected a warmup of 0 or more, got {}", *options.warmup);
  if (!(options.foreign_floor >= 0))
    fail(operation, "expected a foreign_floor of 0 or more, got {}", options.foreign_floor);
  if (!(options.allowed_bytes_per_step >= 0))
    fail(operation, "expected an allowed_bytes_per_step of 0 or more, got {}", options.allowed_bytes_per_step);
}

void require_enough_steps(const char* operation, std::int64_t steps, const GrowthOptions& options) {
  if (is_conclusive(steps, options)) return;
  fail(operation, "expected at least {} steps to judge growth{}, got {}", steps_needed(options),
       options.warmup ? text(" after a warmup of {}", *options.warmup) : "", steps);
}

}  // namespace tally::detail
