// Long runs of every fixed scenario. The growth check forgives some heap in each step, and this only a fixed amount.
#include <fmt/format.h>

#include <algorithm>
#include <iostream>

#include "reliability/shared.h"
#include "scenario.h"

namespace tally::test {
namespace {

// How far each witness's floor rose, from the second tenth of a run to the last.
struct Drift {
  std::int64_t tensor_bytes, reserved_bytes, objects, heap_bytes;
};

Drift drift_of(const scenarios::Scenario& scenario, bool leaky, std::int64_t steps) {
  const auto result = scenarios::Run::of(scenario, {.leaky = leaky, .tiny = true, .steps = steps, .trace = false});
  const std::span<const MemorySample> samples = result.report.samples();
  REQUIRE(result.as_expected);
  REQUIRE(std::ssize(samples) == steps);
  const auto rise = [&](auto field) {
    const auto floor = [&](auto tenth) { return std::invoke(field, std::ranges::min(tenth, {}, field)); };
    return floor(samples.last(steps / 10)) - floor(samples.subspan(steps / 10, steps / 10));
  };
  return {rise(&MemorySample::tensor_bytes), rise(&MemorySample::reserved_bytes), rise(&MemorySample::objects),
          rise([](const MemorySample& sample) { return sample.foreign_bytes.value(); })};
}

}  // namespace

TEST_CASE("no fixed scenario drifts, by the ledger or by the heap", "[soak]") {
  const std::int64_t steps = amount(100, 100'000);
  for (const scenarios::Scenario* scenario : scenarios::catalogue()) {
    CAPTURE(scenario->name);
    const Drift drift = drift_of(*scenario, false, steps);
    std::cout << fmt::format("{:26} {} steps: {} B of tensors, {} B reserved, {} objects, {} B of heap\n",
                             scenario->name, steps, drift.tensor_bytes, drift.reserved_bytes, drift.objects,
                             drift.heap_bytes)
              << std::flush;
    CHECK(drift.tensor_bytes == 0);
    CHECK(drift.reserved_bytes == 0);
    CHECK(drift.objects == 0);
    // malloc rounds the monitor's two growing lists to whole pages. One scenario means to keep a double for each step.
    const std::int64_t logged = contains(scenario->name, "logged-losses") ? 2 * 8 * steps : 0;
    CHECK(drift.heap_bytes <= 2 * 4096 + logged);
  }
}

TEST_CASE("each witness of the soak sees a leaky scenario", "[soak]") {
  CHECK(drift_of(scenarios::find_scenario("conv-backward"), true, 20).heap_bytes > 50'000);
  const Drift drift = drift_of(scenarios::find_scenario("pinned-view"), true, 20);
  CHECK(drift.tensor_bytes > 0);
  CHECK(drift.objects > 0);
}

}  // namespace tally::test
