#include "engine/check.h"

namespace {

constexpr std::int64_t fit_limit = std::int64_t{512} << 20;

// Its first layer is frozen.
struct FineTuning {
  explicit FineTuning(Device where, bool has_large_weights = false) : device(where), wide(has_large_weights) {
    if (wide)
      net = nn::Sequential(nn::Linear(128, 768), nn::Tanh(), nn::Linear(768, 768), nn::Tanh(), nn::Linear(768, 768));
    optimizer = optim::Adam(net.parameters());
    net.to(device);
    for (const Tensor& parameter : net[0].parameters()) parameter.requires_grad_(false);
  }
  void operator()(std::int64_t batch_size) {
    optimizer.zero_grad();
    net(randn({batch_size, 1, 128, 128}, {.device = device})).mean().backward();
    optimizer.step();
  }
  bool runs_within(std::int64_t limit, std::int64_t batch_size) {
    set_memory_limit(limit, device);
    const std::string error = error_of([&] {
      for (int i = 0; i < 3; ++i) (*this)(batch_size);
    });
    set_memory_limit(std::nullopt, device);
    return !contains(error, "out of memory");
  }

  Device device;
  bool wide;  // so that the optimizer's state lands in the segments of activations, and pins them
  nn::Sequential net{nn::Conv2d(1, 16, 1), nn::ReLU(), nn::Conv2d(16, 32, 1), nn::Tanh(), nn::Conv2d(32, 8, 1)};
  optim::Adam optimizer{net.parameters()};
};

}  // namespace

TEST_CASE("the largest batch that will_it_fit names runs in a fresh model, and the next does not") {
  const bool wide = GENERATE(false, true);
  FineTuning asked("meta:22", wide);
  for (const std::int64_t limit : {fit_limit / 5, fit_limit, 23 * fit_limit}) {
    const FitReport report = will_it_fit(std::ref(asked), limit, {.device = asked.device});
    CAPTURE(report);
    REQUIRE(report.largest_batch_size > 1);
    CHECK(report.fits);
    CHECK(report.peak_reserved_bytes <= limit);
    empty_cache();
    CHECK_FALSE(FineTuning("meta:23", wide).runs_within(limit, report.largest_batch_size + 1));
    empty_cache();
    reset_peak_memory_stats("meta:23");
    CHECK(FineTuning("meta:23", wide).runs_within(limit, report.largest_batch_size));
    CHECK(memory_stats("meta:23").requested_bytes.peak == report.peak.live());
  }
}

TEST_CASE("will_it_fit breaks down the peak of a given batch, and leaves the settings alone") {
  FineTuning step("meta:24");
  set_memory_limit(1 << 30, step.device);
  const Values random_state = values(get_rng_state());
  const bool caching = memory_caching();
  const FitReport report = will_it_fit(std::ref(step), fit_limit, {.batch_size = 1000, .device = step.device});
  constexpr std::int64_t frozen = 16 + 16, trained = 16 * 32 + 32 + 32 * 8 + 8, plane = 1000 * 128 * 128 * 4;
  CHECK_FALSE(report.fits);
  CHECK(report.peak.parameters == 4 * (frozen + trained));
  CHECK(report.peak.optimizer_state == 2 * 4 * trained);
  CHECK(report.peak.saved_for_backward >= 16 * plane);
  CHECK(report.peak.workspace == 0);
  CHECK(report.peak_reserved_bytes >= report.peak.live());
  const std::string text = to_string(report);
  CAPTURE(text);
  CHECK(text.starts_with("A batch of 1000 does not fit in 512 MiB. The largest batch that fits is " +
                         std::to_string(report.largest_batch_size)));
  CHECK(contains(text, "prediction"));
  CHECK(contains(text, "leaves out"));

  const auto failing = [&](std::int64_t batch_size) { batch_size < 4 ? step(batch_size) : throw Error("mine"); };
  CHECK_ERROR(will_it_fit(failing, fit_limit, {.device = step.device}), "mine");
  CHECK(memory_limit(step.device) == 1 << 30);
  CHECK(memory_caching() == caching);
  CHECK(values(get_rng_state()) == random_state);
}

TEST_CASE("will_it_fit says when nothing fits, when everything does, and when it cannot tell") {
  FineTuning step("meta:25");
  const FitReport none = will_it_fit(std::ref(step), 1000, {.device = step.device});
  CHECK(none.largest_batch_size == 0);
  CHECK(contains(to_string(none), "A batch of 1 does not fit in 1,000 B. No batch fits."));
  const FitReport all =
      will_it_fit(std::ref(step), fit_limit, {.min_batch_size = 2, .max_batch_size = 7, .device = step.device});
  CHECK(all.larger_may_fit);
  CHECK(contains(to_string(all), "The largest batch that was tried, 7, fits."));

  CHECK_ERROR(will_it_fit([](std::int64_t size) { zeros(size); }, fit_limit), "make tensors on meta, got none");
  CHECK_ERROR(will_it_fit(std::ref(step), 0), "a limit of 1 byte or more");
  CHECK_ERROR(will_it_fit(std::ref(step), 1, {.device = "cpu"}), "a meta device");
  CHECK_ERROR(will_it_fit(std::ref(step), 1, {.batch_size = 0}), "batch_size of 1 or more");
  CHECK_ERROR(will_it_fit(std::ref(step), 1, {.min_batch_size = 3, .max_batch_size = 2}), "got 3 and 2");
}

TEST_CASE("will_it_fit waits for the optimizer where gradients are accumulated") {
  const Device device = "meta:26";
  nn::Linear net(9000, 9000), head(9000, 1);  // 309 MiB; with gradients and Adam's state, 1,236 MiB
  net.to(device);
  head.to(device);
  optim::Adam optimizer(net.parameters()), every_call(head.parameters());
  const int period = GENERATE(2, 32, 1024);
  const bool clears_first = GENERATE(false, true), has_two_optimizers = GENERATE(false, true);
  int calls = 0;
  const auto step = [&](std::int64_t batch_size) {
    if (clears_first && calls % period == 0) optimizer.zero_grad();
    head(net(randn({batch_size, 9000}, {.device = device}))).sum().backward();
    if (has_two_optimizers) every_call.step();
    every_call.zero_grad();
    net.weight.data().clamp_(-1, 1);  // a write that is no update
    if (++calls % period != 0) return;
    optimizer.step();
    if (!clears_first) optimizer.zero_grad();
  };
  const FitOptions options = {.min_batch_size = 8, .max_batch_size = 8, .steps = 2, .device = device};
  const FitReport report = will_it_fit(step, parse_bytes("1GiB"), options);
  CHECK_FALSE(report.fits);
  CHECK(report.peak.optimizer_state >= std::int64_t{8} * 9000 * 9000);
  CHECK(will_it_fit(step, parse_bytes("2GiB"), options).fits);
}

TEST_CASE("will_it_fit refuses gradients that only pile up, and accepts those that are dropped or not trained") {
  const Device device = "meta:27";
  nn::Sequential net(nn::Linear(4, 4), nn::Linear(4, 1));
  net.to(device);
  const auto fits = [&](const std::function<void()>& update) {
    const auto step = [&](std::int64_t batch_size) {
      net(ones({batch_size, 4}, {.device = device})).sum().backward();
      update();
    };
    return will_it_fit(step, fit_limit, {.max_batch_size = 2, .device = device}).fits;
  };
  CHECK_ERROR(fits([] {}), "expected the optimizer to run, got gradients that piled up for 1024 calls");
  CHECK(fits([&] { net.zero_grad(); }));
  CHECK(fits([&] { net[0].parameters()[0].data() -= net[0].parameters()[0].grad(); }));
  optim::SGD of_the_head(net[1].parameters());
  std::optional<optim::SGD> of_the_body(net[0].parameters());
  CHECK_ERROR(fits([&] { of_the_head.step(); }), "no update of a parameter of shape [4");
  CHECK(fits([&] { net.zero_grad(); }));
  of_the_body.reset();
  CHECK(fits([&] { of_the_head.step(); }));
}

TEST_CASE("will_it_fit sees a network that is trained only in some calls") {
  FineTuning always("meta:28"), seldom("meta:29");
  int calls = 0;
  const auto step = [&](std::int64_t batch_size) {
    if (++calls % 7 == 0) seldom(batch_size);
  };
  CHECK(will_it_fit(step, fit_limit, {.device = seldom.device}).largest_batch_size ==
        will_it_fit(std::ref(always), fit_limit, {.device = always.device}).largest_batch_size);
}
