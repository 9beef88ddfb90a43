// The engine's three views of a peak: a check's report, the error when memory runs out, and will_it_fit.
#include <nlohmann/json.hpp>

#include "engine/check.h"

namespace {

constexpr std::int64_t activation_bytes = 1024 * 256 * 4;

struct EightLayers {
  explicit EightLayers(Device where)
      : device(where), weight(ones({256, 256}, {.device = where, .requires_grad = true})) {}
  Tensor operator()(std::int64_t rows) const {
    Tensor x = ones({rows, 256}, {.device = device});
    for (int i = 0; i < 8; ++i) x = matmul(x, weight).tanh();  // the line that saves
    return x.sum();
  }
  Device device;
  Tensor weight;
};

}  // namespace

TEST_CASE("a check explains its peak, and its advice on an unused graph holds") {
  const auto peak_with = [](bool gradients) {
    const EightLayers net("meta:21");
    int step = 0;
    const GrowthReport report = check_growth([&] {
      net(8).backward();
      const GradMode mode(gradients);
      if (++step == 7) net(1024);
    });
    const nlohmann::json json = nlohmann::json::parse(report.to_json());
    CHECK(json["out_of_memory"] == false);
    return json["peak"];
  };
  const nlohmann::json before = peak_with(true), after = peak_with(false);
  CHECK(before["step"] == 7);
  CHECK(before["parts"]["saved_for_backward"] == 9 * activation_bytes);
  CHECK(before["parts"]["parameters"] == 256 * 256 * 4);
  CHECK(contains(before["lines"][0]["source"].get<std::string>(), "the line that saves"));
  REQUIRE(before["advice"].size() == 1);
  CHECK(before["advice"][0]["kind"] == "no_grad");
  const double fall = before["bytes"].get<double>() - after["bytes"].get<double>();
  CHECK(std::abs(before["advice"][0]["bytes"].get<double>() / fall - 1) < 0.1);
  CHECK(after["advice"].empty());
}

TEST_CASE("during a check, the out-of-memory error has the lines of what is alive") {
  const EightLayers net("meta:22");
  set_memory_limit(40 * activation_bytes, net.device);
  GrowthMonitor monitor;
  CHECK_ERROR(net(16 * 1024), "the line that saves");
  CHECK(to_string(monitor.partial_report()).starts_with("out of memory on meta:22"));
}

TEST_CASE("will_it_fit names the line that makes the peak") {
  const EightLayers net("meta:23");
  const FitReport report = will_it_fit([&](std::int64_t rows) { grad({net(rows)}, {net.weight}); }, 1 << 30,
                                       {.batch_size = 1024, .max_batch_size = 1024, .device = net.device});
  CHECK(contains(to_string(report), "the line that saves"));
}
