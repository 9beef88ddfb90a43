#include "engine/check.h"

TEST_CASE("the breakdown names each byte once, and its parts sum to the allocator's figures") {
  const Device device("cpu:11");
  const Tensor weight = ones(100, {.device = device, .requires_grad = true});
  optim::Adam optimizer({weight});
  weight.sum().backward();
  optimizer.step();
  const Tensor loss = weight.expand({3, 100}).exp().sum(), big = zeros(1000, {.device = device});
  const Tensors aliases = {big[0], big.data(), weight.data(), weight.grad().detach()};
  zeros(1 << 20, {.device = device});

  const MemoryBreakdown parts = memory_breakdown(device);
  CHECK(parts.parameters == 400);
  CHECK(parts.gradients == 400);
  CHECK(parts.optimizer_state == 800);
  CHECK(parts.saved_for_backward == 1200);
  CHECK(parts.other_tensors == 4004);
  CHECK(parts.workspace == 0);
  CHECK(parts.cache == (memory_caching() ? 20 << 20 : 0));
  CHECK(parts.graph_host_bytes > 0);
  CHECK(parts.reserved() == memory_stats(device).reserved_bytes.current);
}

TEST_CASE("the out-of-memory error says what is live, and whether fragmentation is to blame") {
  constexpr std::int64_t gib = 1 << 28;  // in f32 elements
  const TensorOptions card = {.device = "meta:11"};
  set_memory_limit(parse_bytes("12GiB"), card.device);
  empty(10 * gib, card);
  const Tensor held = empty(5 * gib, card);
  CHECK_ERROR(empty(8 * gib, card), "live 5,120 MiB = other tensors 5,120 MiB");
  CHECK_ERROR(empty(8 * gib, card), "This is not fragmentation");
  if (memory_caching()) CHECK_ERROR(empty(6 * gib, card), "largest free block is 5,120 MiB. This is fragmentation");
  CHECK(empty(4 * gib, card).defined());
}

TEST_CASE("a finding says what letting go would free, with shared storage counted once") {
  Tensors kept;
  const GrowthReport report = check_growth([&] {
    const Tensor block = zeros({2, 100});
    for (const Tensor& half : block.unbind()) kept.push_back(half);
  });
  const std::int64_t before = live_bytes();
  kept.clear();
  CHECK(report.findings().at(0).tensor_bytes == before - live_bytes());
  CHECK(contains(report.to_json(), R"("findings":[{"cause":"kept-tensors","file":")"));

  const Tensor w = leaf(Values(100, 1));
  Tensor state = w * 1;
  const GrowthReport history = check_growth([&] { state = (state * 2).tanh(); });
  CHECK(history.findings().at(0).tensor_bytes == 29 * 800);  // all but the state's own
  CHECK(contains(history.findings().at(0).path.back(), "more of the same, back to step 1"));
}

TEST_CASE("tracing changes no loss and no gradient, and is off afterwards") {
  const auto train = [](bool watch) {
    manual_seed(1);
    nn::Sequential net{nn::Linear(8, 8), nn::Tanh(), nn::Linear(8, 1)};
    optim::Adam optimizer(net.parameters());
    Tensors kept;
    const auto step = [&] {
      CHECK((detail::observer() != nullptr) == watch);
      optimizer.zero_grad();
      const Tensor loss = net(randn({4, 8})).square().mean();
      loss.backward();
      optimizer.step();
      kept.push_back(cat({loss.view(1), net.parameters()[0].grad().flatten()}));
    };
    if (watch) check_growth(step);
    for (int i = 0; !watch && i < 30; ++i) step();
    return values(cat(kept));
  };
  CHECK(train(true) == train(false));
  CHECK(detail::observer() == nullptr);
}

TEST_CASE("why_alive lists each holder of a tensor's memory, and the graph can be drawn") {
  const TraceHolders tracing;
  const Tensor y = leaf({1, 2}).exp();
  const Tensor loss = y.sum();
  const std::string line = "ownership.cpp:" + std::to_string(__LINE__ - 1);
  const std::string answer = why_alive(y);
  CAPTURE(answer);
  CHECK(contains(answer, "The 16 B behind this Tensor f64[2]"));
  CHECK(contains(answer, "1 handle (" + line + ") to Tensor f64[]"));
  CHECK(contains(answer, "└ exp node"));
  CHECK(ownership_graph().starts_with("digraph"));
  CHECK(contains(ownership_graph(), "[label=\"saved\"]"));
}
