// Whichever allocation fails, and wherever the user's code throws, nothing leaks and the next step is right.
#include <fmt/format.h>

#include <array>
#include <cmath>
#include <iostream>

#include "ops/cases.h"
#include "reliability/injection.h"
#include "reliability/shared.h"
#include "reliability/trainings.h"
#include "support/caching.h"
#include "support/formula.h"

namespace tally::test {
namespace {

class Sweep {
 public:
  // Fails each event of a first step in turn. Returns what went wrong, or "".
  std::string run(const std::function<Step()>& start) {
    const Step clean = start();
    const Tensors first = clean(), second = clean();  // the failed step may or may not have moved a state on
    fill_record_stocks();
    for (std::int64_t n = 0;; ++n) {
      const auto objects = all_that_lives();
      const std::int64_t blocks = heap_blocks();
      std::optional<Event> event;
      {
        const Step step = start();
        event = fail_once(step, n);
        if (!is_grad_enabled()) return fmt::format("event {} leaves grad mode off", n);
        const Tensors next = step();
        if (!all_equal(next, first) && !all_equal(next, second)) return fmt::format("event {} spoils the next step", n);
      }
      if (heap_blocks() != blocks) return fmt::format("event {} leaks on the heap", n);
      if (all_that_lives() != objects) return fmt::format("event {} leaks objects or tensor bytes", n);
      if (!event) return "";
      ++counts_[static_cast<std::size_t>(*event)];
    }
  }

  std::int64_t count(Event event) const { return counts_[static_cast<std::size_t>(event)]; }
  void report(const char* subject) const {
    std::cout << fmt::format("{}: {} heap faults, {} device faults, {} throws\n", subject, counts_[0], counts_[1],
                             counts_[2]);
  }

 private:
  // An allocator keeps a bounded stock of spare records. Once that is full, it is the same after every step.
  static void fill_record_stocks() {
    for (const Device device : devices_in_use()) {
      Tensors many(1100);
      for (Tensor& one : many) one = empty(1, {.device = device});
    }
  }

  static std::optional<Event> fail_once(const Step& step, std::int64_t n) {
    arm(n);
    try {
      step();
    } catch (const std::bad_alloc&) {
    } catch (const OutOfMemory&) {
    } catch (const Thrown&) {
    }
    return disarm();
  }

  Caching caching_{false};
  std::array<std::int64_t, 3> counts_ = {};
};

// Its backward is itself a call of it, so that a second derivative nests them.
struct ThrowingSine : Function {
  Tensors forward(const Tensors& in) override {
    save_for_backward(in);
    user_event();
    return {in[0].sin()};
  }
  Tensors backward(const Tensors& grads) override {
    const Tensor x = saved_tensors()[0];
    user_event();
    return {grads[0] * apply<ThrowingSine>({x + 1.5707963})[0]};
  }
};

struct ThrowingReplica : nn::Linear {
  using nn::Linear::Linear;
  Tensor forward(Tensor x) override {
    const Tensor y = nn::Linear::forward(std::move(x));
    y.retain_grad();
    y.register_hook([kept = weight.detach()](const Tensor& /*gradient*/) { user_event(); });
    user_event();
    return apply<ThrowingSine>({y})[0];
  }
};

Step start_with_throwing_code() {
  const Device device = faulty_device();
  nn::DataParallel net(ThrowingReplica(2, 2), {device, {device.type(), device.index() + 1}, device});
  fill_parameters(net);
  net.module.register_forward_hook([](const Tensor& /*input*/, const Tensor& /*output*/) { user_event(); });
  net.module.weight.register_hook([](const Tensor& gradient) {
    user_event();
    return 2 * gradient;
  });
  return [net, device]() mutable {
    net.zero_grad();
    const Tensor x = reals({3, 2}, 1, {.dtype = DType::f32, .device = device, .requires_grad = true});
    grad({net(x).sum()}, {x}, {.create_graph = true})[0].square().sum().backward();
    return gradients_of(net.parameters());
  };
}

// Checkpoints nest within saved-tensor hooks, and each of the three may throw, also when it runs again.
Step start_with_packing() {
  const Device device = faulty_device(), away(device.type(), device.index() + 1);
  nn::Linear layer(2, 2);
  layer.to(device);
  fill_parameters(layer);
  layer.register_forward_pre_hook([](const Tensor& /*input*/) { user_event(); });
  const auto inner = [](const Tensor& x) { return apply<ThrowingSine>({x * rand_like(x)})[0]; };
  const auto outer = [layer, inner](const Tensor& x) mutable { return checkpoint(inner, layer(x)).tanh(); };
  const auto pack = [away](const Tensor& tensor) { return user_event(), tensor.to(away); };
  const auto unpack = [device](const Tensor& tensor) { return user_event(), tensor.to(device); };
  return [=] {
    manual_seed(1);
    layer.zero_grad();
    const Tensor x = reals({3, 2}, 1, {.dtype = DType::f32, .device = device, .requires_grad = true});
    const SavedTensorsHooks offload(pack, unpack);
    grad({checkpoint(outer, x).exp().sum()}, {x}, {.create_graph = true})[0].square().sum().backward();
    return gradients_of(layer.parameters());
  };
}

// The step's first act is to go backward through a graph that was built before. After a failure there, going through
// it again must be right or be refused.
Step start_operation(const Case& row) {
  Tensors inputs = make_inputs(row.inputs, DType::f32, faulty_device());
  return [&row, inputs, built = row(inputs)] {
    const auto results_of = [&](const Tensor& output) {
      for (const Tensor& input : inputs) input.set_grad({});
      if (output.requires_grad()) weighted_sum(output, 100).backward();
      return gradients_of(inputs);
    };
    Tensors results;
    try {
      results = results_of(built);
    } catch (const Error& error) {
      if (!contains(error.what(), "a second time")) throw;
    }
    const Tensors fresh = results_of(row(inputs));
    return results.empty() ? fresh : results;
  };
}

}  // namespace

TEST_CASE("an in-place operation that fails leaves values and history in step", "[faults]") {
  const Sweep uncached;
  for (std::int64_t n = 0;; ++n) {
    const Tensor x = ones({2}, {.requires_grad = true}), y = x * 3, zero = zeros({2});
    arm(n);
    try {
      y.mul_(2).copy_(zero);
    } catch (const std::bad_alloc&) {
    }
    const bool failed = disarm().has_value();
    CHECK(equal(grad({y.sum()}, {x})[0], y.detach()));
    if (!failed) break;
  }
}

TEST_CASE("any allocation in a step of a founding scenario may fail", "[faults]") {
  for (const Training& training : founding_trainings()) {
    CAPTURE(training.name);
    Sweep sweep;
    // Gradients of zero or NaN would agree whatever went wrong.
    const double size = training.start(faulty_device(), 0)().front().abs().sum().item();
    CHECK((size > 0 && std::isfinite(size)));
    CHECK(sweep.run([&] { return training.start(faulty_device(), 0); }) == "");
    CHECK(sweep.count(Event::heap) > 50);
    CHECK(sweep.count(Event::device) > 10);
    sweep.report(training.name);
  }
}

TEST_CASE("any hook, Function or replica may throw, in a first or a second derivative", "[faults]") {
  Sweep sweep;
  CHECK(sweep.run(start_with_throwing_code) == "");
  CHECK(sweep.count(Event::user) > 20);
  sweep.report("throwing code");
}

TEST_CASE("anything may fail in a checkpoint or a saved-tensor hook, in a first or a second derivative", "[faults]") {
  Sweep sweep;
  const double size = start_with_packing()().front().abs().sum().item();
  CHECK((size > 0 && std::isfinite(size)));
  CHECK(sweep.run(start_with_packing) == "");
  CHECK(sweep.count(Event::user) > 20);
  sweep.report("checkpoints and saved-tensor hooks");
}

TEST_CASE("any allocation in an operation or its backward may fail", "[faults]") {
  Sweep sweep;
  for (std::size_t i = 0; i < cases().size(); i += amount(16, 1)) {
    CAPTURE(cases()[i].name());
    CHECK(sweep.run([&] { return start_operation(cases()[i]); }) == "");
  }
  CHECK(sweep.count(Event::device) > 100);
  sweep.report("operations");
}

TEST_CASE("the allocator's own book-keeping may fail, once its stock of records has run out", "[faults]") {
  Step hoard = [] {
    Tensors many(70);
    for (Tensor& one : many) one = empty(1, {.device = faulty_device()});
    return Tensors();
  };
  CHECK(Sweep().run([&] { return hoard; }) == "");
}

TEST_CASE("the sweep notices a leak, and a spoilt state", "[faults]") {
  Tensors lost;
  lost.reserve(1);
  Step leaky = [&] {
    lost.push_back(ones(1));
    user_event();
    lost.pop_back();
    return Tensors();
  };
  CHECK(contains(Sweep().run([&] { return leaky; }), "leaks"));

  Step spoilt = [open = 0]() mutable {
    ++open;
    user_event();
    return Tensors{full(1, --open)};
  };
  CHECK(contains(Sweep().run([&] { return spoilt; }), "spoils"));
}

}  // namespace tally::test
