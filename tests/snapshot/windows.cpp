#include "tally/analysis/snapshot/windows.h"

#include <random>

#include "engine/check.h"

TEST_CASE("only a floor that rises in every window is growth", "[analysis]") {
  const auto rise = [](auto value_at) {
    std::vector<std::int64_t> series(25);
    for (int step = 0; step < 25; ++step) series[step] = value_at(step);
    return detail::floor_rise(series);
  };
  CHECK(rise([](int step) { return 100 + 7 * step; }) == 7);
  CHECK(rise([](int step) { return step / 5 * 10; }) == 2);
  CHECK(rise([](int step) { return step % 7; }) == 0);
  CHECK(rise([](int step) { return std::min(step, 12); }) == 0);
  CHECK(rise([](int step) { return step == 0 ? 1000 : step; }) == 0);

  std::mt19937 random(1);
  int false_alarms = 0;
  for (int run = 0; run < 5000; ++run) false_alarms += rise([&](int /*step*/) { return random() % 1000; }) > 0;
  CHECK(false_alarms <= 5);
}
