#include <deque>
#include <list>
#include <random>

#include "engine/check.h"

TEST_CASE("a summed loss grows by nodes and no bytes, and kept tensors by their size") {
  const Tensor w = leaf({1, 2}), total = zeros({}, w.options());
  const GrowthReport history = check_growth([&] { total += (w * 2).sum(); });
  CHECK(history.grows());
  CHECK(history.per_step().graph_nodes == 3);
  CHECK(history.per_step().tensor_bytes == 0);
  CHECK(history.per_step().foreign_bytes.value_or(0) == 0);
  CHECK(contains(to_string(history), "GROWS by 3 graph nodes a step, still at step 30"));
  CHECK(contains(history.to_json(), R"("per_step":{"tensor_bytes":0,"graph_nodes":3,"objects":3,)"));

  Tensors kept;
  CHECK(check_growth([&] { kept.push_back(zeros(100)); }).per_step().tensor_bytes == 400);
}

TEST_CASE("one object a step shows under a varying number of others") {
  std::mt19937 random(2);
  Tensors batch, kept;
  const Tensor x = zeros(1);
  const auto vary = [&] {
    batch.clear();
    for (std::size_t count = random() % 500; count > 0; --count) batch.push_back(zeros(1));
  };
  CHECK_NO_GROWTH(vary);
  const GrowthReport report = check_growth([&] {
    vary();
    kept.push_back(x.detach());
  });
  CHECK(report.per_step().objects > 0);
}

TEST_CASE("the heap witness sees what the ledger does not own, above its floor") {
  std::list<std::vector<char>> lost;
  const GrowthReport report = check_growth([&] { lost.emplace_back(1000); });
  if (!report.per_step().foreign_bytes) {
    CHECK(contains(to_string(report), "unavailable"));
    return;
  }
  CHECK(report.grows());
  CHECK(report.per_step().objects == 0);
  CHECK(report.per_step().foreign_bytes.value() >= 1000);
  CHECK(report.per_step().foreign_bytes.value() < 1100);
  CHECK_NO_GROWTH([&] { lost.emplace_back(1000); }, {.foreign_floor = 2000});

  std::list<double> log;
  CHECK_NO_GROWTH([&] { log.push_back(randn(10).sum().item()); });
}

TEST_CASE("a cache that grows is no leak") {
  const Device meta("meta:3");
  std::int64_t size = 3 << 20;
  const GrowthReport report = check_growth([&] { empty(size += 1 << 20, {.device = meta}); });
  CHECK_FALSE(report.grows());
  CHECK(contains(to_string(report), "cache or fragmentation") == memory_caching());
  empty_cache();
}

TEST_CASE("a monitor judges from inside a loop, and leaves the user's peaks alone") {
  zeros(100'000);
  const std::int64_t before = live_bytes(), peak = memory_stats().requested_bytes.peak;
  GrowthMonitor monitor;
  for (int step = 0; step < 12; ++step) {
    CHECK_ERROR(monitor.report(), "expected at least 12 steps");
    CHECK_FALSE(monitor.partial_report().conclusive());
    zeros(1000);
    monitor.step();
  }
  CHECK_FALSE(monitor.report().grows());
  CHECK(monitor.report().peak_live_bytes() == before + 4000);
  CHECK(memory_stats().requested_bytes.peak == peak);
  CHECK_ERROR(check_growth([] {}, {.steps = 5}), "got 5");
  CHECK_ERROR(check_growth([] {}, {.steps = 30, .warmup = 25}), "expected at least 35 steps");
}

TEST_CASE("REQUIRE_NO_GROWTH fails on a leak", "[.meant-to-fail]") {
  Tensors kept;
  REQUIRE_NO_GROWTH([&] {
    const Tensor made = zeros(256);
    kept.push_back(made);
  });
}

TEST_CASE("memory that two leaks hold together is named by both") {
  const Tensor weight = ones({64, 4}, {.requires_grad = true});
  Tensor total = zeros({});
  Tensors rows;
  const GrowthReport report = check_growth([&] {
    const Tensor hidden = weight.tanh();
    rows.push_back(hidden.detach()[0]);
    total += hidden.sum();
  });
  REQUIRE(report.findings().size() == 2);
  for (const Finding& finding : report.findings()) CHECK(finding.shared_bytes >= 25 * 1024);
}

TEST_CASE("a list that was cleared twice grows only when the manual says") {
  const auto grows_by = [](int last) {
    Tensors outputs;
    GrowthMonitor monitor;
    for (int step = 1; step <= last; ++step) {
      outputs.push_back(ones({4}));
      if (step == 10 || step == 20) outputs.clear();
      monitor.step();
    }
    return monitor.report().grows();
  };
  CHECK_FALSE(grows_by(29));
  CHECK_FALSE(grows_by(44));
  CHECK(grows_by(45));
}
