// The rule, on plain series.
#include "tally/analysis/growth/floor.h"

#include <bit>
#include <functional>
#include <random>

#include "tally/analysis/growth/judge.h"
#include "tally/catch.h"

using namespace tally;
using namespace tally::detail;

namespace {

using Formula = std::function<std::int64_t(std::int64_t)>;

Floor floor_of(std::int64_t steps, const Formula& value) {
  Floor floor;
  for (std::int64_t step = 0; step <= steps; ++step) floor.add(step, value(step));
  return floor;
}

Trend counts(std::int64_t steps, const Formula& value) {
  return floor_of(steps, value).count_trend(steps, default_warmup(steps));
}
Trend bytes(std::int64_t steps, const Formula& value) {
  return floor_of(steps, value).byte_trend(steps, default_warmup(steps), 64);
}

}  // namespace

TEST_CASE("a count grows if it keeps rising for good, however rarely or late") {
  for (const std::int64_t steps : {30, 300, 100'000}) {
    CAPTURE(steps);
    CHECK(counts(steps, [](auto step) { return 7 * step; }).rate == 7);
    CHECK(counts(steps, [](auto step) { return step / 8; }).rate == 0.125);
    const Trend late = counts(steps, [&](auto step) { return std::max<std::int64_t>(step - steps * 8 / 10, 0); });
    CHECK(late.rate == 1);
    CHECK(late.since == steps * 8 / 10 + 1);
    CHECK(late.began_late);
  }
  // A list that is cleared every 50 steps, of which one in ten is also kept.
  CHECK(counts(300, [](auto step) { return step % 50 + step / 50 * 5; }).grows);
  // One stray object does not date the leak.
  CHECK(counts(300, [](auto step) { return (step >= 60) + std::max<std::int64_t>(step - 200, 0); }).since == 201);
}

TEST_CASE("a count is flat if it has stopped, or has been let go from as high") {
  CHECK_FALSE(counts(30, [](auto step) { return std::min<std::int64_t>(step, 20); }).grows);
  CHECK_FALSE(counts(30, [](auto step) { return step % 16; }).grows);
  CHECK_FALSE(counts(30, [](auto step) { return step >= 10 ? step >= 25 ? 200 : 100 : 0; }).grows);
  // An episode may be longer than the last, but not without end.
  const auto episodes = [](auto step) { return step < 20 ? step : step - 20; };
  CHECK_FALSE(counts(55, episodes).grows);
  CHECK(counts(100, episodes).grows);

  std::mt19937 random(1);
  int false_alarms = 0;
  const auto noise = [&](auto /*step*/) { return random() % 100'000; };
  for (int run = 0; run < 1000; ++run) false_alarms += counts(100, noise).grows + bytes(30, noise).grows;
  CHECK(false_alarms <= 2);
  CHECK(bytes(300, [&](auto step) { return noise(step) + 1000 * step; }).grows);
}

TEST_CASE("bytes grow in the stairs of a container that doubles, at the rate at which it fills") {
  for (std::int64_t steps = 12; steps < 300; ++steps) {
    CAPTURE(steps);
    const auto capacity = [](auto step) {
      return static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(step)));
    };
    CHECK(bytes(steps, [&](auto step) { return 1000 * capacity(step); }).rate == 1000);
    CHECK_FALSE(bytes(steps, [&](auto step) { return 8 * capacity(step); }).grows);
    CHECK_FALSE(bytes(steps, [&](auto step) { return 32 * step + (2 * step > steps ? 1'000'000 : 0); }).grows);
  }
}

TEST_CASE("a log of any length is small, and ends exactly") {
  SampleLog log;
  for (std::int64_t step = 1; step <= 200'000; ++step) log.add({.objects = step});
  CHECK(log.at(200'000).objects == 200'000);
  CHECK(log.at(1).objects == 1);
  CHECK(log.at(123'456).objects > 123'456 - 16);
  CHECK(log.at(123'456).objects <= 123'456);
}
