#include <thread>

#include "engine/check.h"

namespace {

Tensor bend(const Tensor& x) { return (x.tanh() * x).exp().sigmoid(); }
Tensor noisy(const Tensor& x) { return (x * randn(x.sizes(), x.options())).tanh() * rand(x.sizes(), x.options()); }

// An output, its gradient, and the next random number.
std::vector<Values> outcome_of(const std::function<Tensor(const Tensor&)>& function) {
  manual_seed(7);
  const Tensor x = leaf({0.5, -1, 2}), y = function(x);
  rand(1);
  y.sum().backward();
  return {values(y), values(x.grad()), values(rand(1))};
}

}  // namespace

TEST_CASE("checkpoint gives the same values and gradients, with the same random numbers") {
  const auto twice = [](const Tensor& x) { return noisy(noisy(x).exp()); };
  const std::vector<Values> expected = outcome_of(twice);
  CHECK(outcome_of([&](const Tensor& x) { return checkpoint(twice, x); }) == expected);
  const auto nested = [](const Tensor& x) { return checkpoint(noisy, checkpoint(noisy, x).exp()); };
  CHECK(outcome_of(nested) == expected);
  CHECK(outcome_of([&](const Tensor& x) { return checkpoint(nested, x); }) == expected);

  const auto seeded = [](const Tensor& x) { return manual_seed(3), noisy(x); };
  CHECK(outcome_of([&](const Tensor& x) { return checkpoint(seeded, x); }) == outcome_of(seeded));
  const auto beside_a_thread = [](const Tensor& x) {
    const Tensor first = noisy(x);
    std::thread([] { rand(1); }).join();
    return noisy(first);
  };
  CHECK(outcome_of([&](const Tensor& x) { return checkpoint(beside_a_thread, x); })[1] ==
        outcome_of(beside_a_thread)[1]);
}

TEST_CASE("checkpoint works to the third derivative, nested, with several inputs and outputs") {
  const auto pair = [](const Tensors& in) { return Tensors{checkpoint(bend, in[0] * in[1]), bend(in[1]), in[0]}; };
  const auto function = [&](const Tensors& in) {
    const Tensors out = checkpoint(pair, {in[0], in[1], Tensor(), arange(2)});
    return out[0] * out[2] + checkpoint(pair, {out[1], out[1]})[0];
  };
  const GradcheckResult result = gradcheck(function, {leaf({0.3, -0.4}), leaf({0.7, 0.2})}, {.order = 3});
  CHECK(result.mismatch == "");
}

TEST_CASE("checkpoint gives gradients to captured parameters, though no input requires grad") {
  nn::Sequential net(nn::Linear(3, 4), nn::ReLU({.inplace = true}), nn::Linear(4, 2), nn::Tanh());
  const Tensor x = randn({5, 3});
  const Tensors weights = net.parameters(), expected = grad({net(x).sum()}, weights);
  const Tensor loss = checkpoint(net, x).sum();
  const Tensors found = grad({loss}, weights, {.retain_graph = true});
  CHECK_FALSE(weights[0].grad().defined());
  loss.backward();
  for (std::size_t i = 0; i < weights.size(); ++i) {
    CHECK(values(found[i]) == values(expected[i]));
    CHECK(values(weights[i].grad()) == values(expected[i]));
  }
  CHECK_ERROR(loss.backward(), "a second time");
}

TEST_CASE("a checkpointed BatchNorm has the same gradients, and updates its statistics once") {
  nn::BatchNorm1d plain(2), checkpointed(2);
  const Tensor x = randn({5, 2}, {.requires_grad = true});
  const Tensor expected = grad({plain(x).exp().sum()}, {x})[0];
  CHECK(equal(grad({checkpoint(checkpointed, x).exp().sum()}, {x})[0], expected));
  CHECK(equal(checkpointed.running_mean, plain.running_mean));
  CHECK(checkpointed.num_batches_tracked.item() == 1);
}

TEST_CASE("a checkpointed function with a state starts from the same one in each backward") {
  const Tensor x = leaf({0.5, -1});
  const Tensor y = checkpoint([calls = 0](const Tensor& in) mutable { return (in * ++calls).exp(); }, x);
  for (int pass = 0; pass < 2; ++pass) CHECK(values(grad({y.sum()}, {x}, {.retain_graph = true})[0]) == values(y));
}

TEST_CASE("a checkpointed function may take a gradient itself, and hook its input") {
  const auto penalty = [](const Tensor& x) {
    x.register_hook([](const Tensor& g) { return 2 * g; });
    return noisy(grad({noisy(x).sum()}, {x}, {.create_graph = true})[0]);
  };
  CHECK(outcome_of([&](const Tensor& x) { return checkpoint(penalty, x); }) == outcome_of(penalty));
}

TEST_CASE("a gradient that a checkpointed function takes may reach past its input") {
  const auto gradient = [](bool checkpointed) {
    const Tensor weight = leaf({0.5, -1}), x = weight + 1;
    const auto penalty = [&](const Tensor& in) {
      return grad({(in * weight).sum()}, {weight}, {.create_graph = true})[0].exp();
    };
    return values(grad({(checkpointed ? checkpoint(penalty, x) : penalty(x)).sum()}, {weight})[0]);
  };
  CHECK(gradient(true) == gradient(false));
}

TEST_CASE("checkpoint lets go of the history of an input that the function detaches") {
  const Tensor weight = leaf({0.5, -1});
  const auto cell = [&](const Tensor& state) { return (state.detach() * weight).tanh(); };
  Tensor state = checkpoint(cell, checkpoint(cell, ones_like(weight)));
  const std::int64_t objects = ledger().objects();
  for (int step = 0; step < 5; ++step) state = checkpoint(cell, state);
  CHECK(ledger().objects() == objects);
}

TEST_CASE("checkpoint saves only its input, runs once more for each backward, and leaves nothing") {
  const Device device("cpu:21");
  const Tensor x = ones(1000, {.device = device, .requires_grad = true});
  const std::int64_t objects = ledger().objects();
  int runs = 0;
  const auto counted = [&](const Tensor& in) { return ++runs, bend(in); };
  const auto saved = [&] { return memory_breakdown(device).saved_for_backward; };
  {
    const Tensor loss = checkpoint(counted, x * 2).sum();
    CHECK(saved() == 4000);
    grad({loss}, {x}, {.retain_graph = true});
    CHECK(saved() == 4000);
    grad({loss}, {x});
    CHECK(saved() == 0);
    CHECK(runs == 3);
    const Tensor plain = bend(x * 2).sum();
    CHECK(saved() == 16000);
    const Tensor never_run = checkpoint(counted, checkpoint(counted, x));
    const NoGrad no_grad;
    CHECK_FALSE(checkpoint(counted, x).requires_grad());
  }
  CHECK(ledger().objects() == objects);
}

TEST_CASE("what one checkpoint computes again is gone before the next runs") {
  const Device device("meta:21");
  const auto peak_of = [&](int blocks) {
    const auto with_unused_output = [](const Tensors& in) { return Tensors{bend(in[0]), bend(in[0])}; };
    Tensor y = ones(1000, {.device = device, .requires_grad = true});
    reset_peak_memory_stats(device);
    for (int i = 0; i < blocks; ++i) y = checkpoint(with_unused_output, {y})[0];
    y.sum().backward();
    return memory_stats(device).requested_bytes.peak;
  };
  CHECK(peak_of(12) - peak_of(2) == 10 * 4000);
}

TEST_CASE("checkpoint refuses what it cannot compute again") {
  const Tensor x = leaf({1, 2}), weight = ones(2, x.options()), input = x * 1;
  Tensor y = checkpoint(bend, input).sum();
  input.add_(1);
  CHECK_ERROR(y.backward(), "[checkpoint] expected each input to stay as it was");

  y = checkpoint([&](const Tensor& in) { return in * weight; }, x).sum();
  weight.add_(1);
  CHECK_ERROR(y.backward(), "modified in place");

  y = checkpoint([](const Tensor& in) { return in.exp().add_(1); }, x).sum();
  CHECK_ERROR(y.backward(), "modified in place");

  int runs = 0;
  y = checkpoint([&](const Tensor& in) { return ++runs == 1 ? in.exp() : in.exp().exp(); }, x).sum();
  CHECK_ERROR(y.backward(), "expected the function to save 1 tensors again, got 2");
  y = checkpoint([&](const Tensor& in) { return in.slice(0, 0, ++runs - 2).exp(); }, x).sum();
  CHECK_ERROR(y.backward(), "like the one that was saved, f64[1] on cpu, got f64[2]");
  CHECK_FALSE(x.grad().defined());
}

TEST_CASE("saved-tensor hooks can move what is saved to another device, for any derivative") {
  const Device home("cpu:22"), away("cpu:23");
  const auto offloaded = [&](const Tensors& in) {
    const SavedTensorsHooks hooks([&](const Tensor& t) { return std::pair(t.device(), t.to(away)); },
                                  [](const auto& packed) { return packed.second.to(packed.first); });
    return bend(in[0]) * checkpoint(bend, in[0] + 1);
  };
  const Tensor x = leaf({0.3, -0.4}).detach().to(home).requires_grad_(), loss = offloaded({x}).sum();
  CHECK(memory_breakdown(home).saved_for_backward == 0);
  CHECK(live_bytes(away) == 8 * 16);  // five of the first factor, the checkpoint's input, and both factors
  loss.backward();
  CHECK(live_bytes(away) == 0);
  CHECK(gradcheck(offloaded, {x}, {.order = 2}).mismatch == "");
}

TEST_CASE("only the innermost saved-tensor hooks apply, on their own thread and within their scope") {
  const Tensor x = leaf({0});
  std::string log;
  const auto packs = [&](char letter) {
    return [&log, letter](const Tensor& t) {
      CHECK(t.grad_fn_name() == "exp");
      CHECK_FALSE(is_grad_enabled());
      log += letter;
      return t.item();
    };
  };
  const auto unpack = [&](double value) { return log += '.', full(1, value, x.options()); };
  Tensor y;
  {
    const SavedTensorsHooks outer(packs('a'), unpack);
    y = x.exp();
    {
      const SavedTensorsHooks inner(packs('b'), unpack);
      y = y + x.exp();
    }
    std::thread([&] { y = y + x.exp(); }).join();
    y = y + x.exp();
  }
  (y + x.exp()).backward();
  CHECK(log == "aba...");
  CHECK(x.grad().item() == 5);
}

TEST_CASE("saved-tensor hooks cannot give a wrong gradient by a wrong shape or a later write") {
  const Tensor x = leaf({1, 2});
  const auto through = [&](Tensor (*unpack)(const Tensor&)) {
    const SavedTensorsHooks hooks([](const Tensor& t) { return t.detach(); }, unpack);
    return x.exp();
  };
  CHECK_ERROR(through([](const Tensor& t) { return t[0]; }).sum().backward(), "f64[2] on cpu, got f64[] on cpu");
  CHECK_ERROR(through([](const Tensor& t) { return t.to("cpu:1"); }).sum().backward(), "got f64[2] on cpu:1");
  CHECK_ERROR(through([](const Tensor& /*t*/) { return Tensor(); }).sum().backward(), "[unpack] expected a tensor");
  CHECK_ERROR(through([](const Tensor& t) { return t; }).add_(1).sum().backward(), "modified in place");

  const Tensor y = x * 1;
  {
    const SavedTensorsHooks failing([](const Tensor& /*t*/) -> Tensor { throw Error("full"); },
                                    [](const Tensor& t) { return t; });
    CHECK_ERROR(y.mul_(x), "full");
  }
  y.sum().backward();  // the write took place, and has its history
  CHECK(values(x.grad()) == Values{2, 4});
}

TEST_CASE("the generator's state brings back the numbers that followed it") {
  manual_seed(~std::uint64_t{0} - 5);
  randn(3);
  const Tensor state = get_rng_state();
  const Values first = values(randn(4)), second = values(randint(0, 1000, 4));
  manual_seed(1);
  set_rng_state(state);
  CHECK(values(randn(4)) == first);
  CHECK(values(randint(0, 1000, 4)) == second);
  CHECK_ERROR(set_rng_state(zeros(2)), "expected what get_rng_state() gives");
  CHECK_ERROR(set_rng_state(state.to("meta")), "on meta");
}

TEST_CASE("a checkpoint runs again in the mode that it first had") {
  nn::Sequential block(nn::Dropout(0.5), nn::Tanh());
  const Tensor x = randn(64, {.requires_grad = true});
  manual_seed(1);
  const Tensor expected = grad({block(x).sum()}, {x})[0];
  manual_seed(1);
  const Tensor y = checkpoint([&](const Tensor& in) { return block(in); }, x);
  block.eval();
  CHECK(equal(grad({y.sum()}, {x})[0], expected));
}

TEST_CASE("a replica of DataParallel lives until its checkpoints have run") {
  struct Net : nn::Layer {
    Tensor forward(Tensor x) override {
      return checkpoint([this](const Tensor& in) { return layer(in).tanh(); }, x);
    }
    void visit(nn::Visitor& visitor) override { visitor.module("layer", layer); }
    nn::Linear layer{4, 4};
  } net;
  const Tensor x = randn({4, 4});
  const Tensor expected = grad({net(x).sum()}, {net.layer.weight})[0];
  nn::DataParallel parallel(net, {"cpu:0", "cpu:1"});
  const Ledger before = ledger();
  CHECK(allclose(grad({parallel(x).sum()}, {net.layer.weight})[0], expected, {.atol = 1e-6}));
  CHECK((ledger().kinds == before.kinds));
}
