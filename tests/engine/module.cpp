#include <cmath>

#include "engine/check.h"

namespace {

nn::Sequential small_net() {
  nn::Sequential net(nn::Conv1d(2, 3, 2), nn::ReLU({.inplace = true}), nn::Flatten(), nn::Linear(9, 2));
  net.to(DType::f64);
  return net;
}

}  // namespace

TEST_CASE("to() keeps each parameter's identity, hooks and optimizer") {
  nn::Linear layer(2, 1);
  const Tensor weight = layer.weight;
  optim::Adam optimizer(layer.parameters());
  int calls = 0;
  weight.register_hook([&](const Tensor& /*g*/) { ++calls; });
  for (const char* device : {"cpu", "cpu:1"}) {
    layer.to(Device(device));
    const Values before = values(weight);
    layer(ones({3, 2}, weight.options())).sum().backward();
    optimizer.step();
    CHECK(values(weight) != before);
    layer.to(DType::f64);
  }
  CHECK(layer.weight.is_same(weight));
  CHECK(weight.grad().device() == Device("cpu:1"));
  CHECK(weight.grad().dtype() == DType::f64);
  CHECK(calls == 2);
}

TEST_CASE("a copied module shares tensors but not its mode") {
  nn::Sequential net(nn::Linear(2, 2), nn::BatchNorm1d(2));
  nn::Sequential copy = net;
  copy.eval();
  CHECK(net[1].is_training());
  CHECK_FALSE(copy[1].is_training());
  CHECK(copy.parameters()[0].is_same(net.parameters()[0]));
  CHECK(nn::Sequential(net, copy).parameters().size() == 4);
}

TEST_CASE("forward hooks see and may replace the output") {
  nn::Sequential net{nn::ReLU(), nn::Tanh()};
  Values seen;
  const HookHandle handle = net[0].register_forward_hook([&](const Tensor& input, const Tensor& output) {
    seen = {input.item(), output.item()};
    return output + 1;
  });
  CHECK(std::abs(net(full(1, -2)).item() - std::tanh(1)) < 1e-6);
  CHECK(seen == Values{-2, 0});
  handle.remove();
  CHECK(net(full(1, -2)).item() == 0);
}

TEST_CASE("DataParallel's outputs and gradients equal one device's, for any split of the batch") {
  const std::vector<std::vector<Device>> layouts = {
      {"cpu", "cpu:1", "cpu:2", "cpu:3"}, {"cpu", "cpu", "cpu:1"}, {"cpu"}};
  for (const std::vector<Device>& devices : layouts) {
    for (const std::int64_t batch : {8, 7, 5, 1}) {
      CAPTURE(devices.size(), batch);
      nn::Sequential net = small_net();
      nn::DataParallel parallel(net, devices);
      const Tensor x = randn({batch, 2, 4}, {.dtype = DType::f64, .requires_grad = true});
      Tensors wanted = net.parameters();
      wanted.push_back(x);
      const Tensor alone = net(x), together = parallel(x);
      CHECK(allclose(together, alone, {1e-12, 1e-12}));
      const Tensors expected = grad({alone.square().sum()}, wanted), got = grad({together.square().sum()}, wanted);
      for (std::size_t i = 0; i < wanted.size(); ++i) CHECK(allclose(got[i], expected[i], {1e-12, 1e-12}));
    }
  }
}

TEST_CASE("replicas really live on their devices, and only the first one's buffers persist") {
  for (const char* second : {"cpu:9", "cpu"}) {
    nn::DataParallel parallel(nn::BatchNorm1d(1, {.momentum = 1}), {"cpu", second});
    std::vector<Device> ran_on;
    parallel.module.register_forward_hook(
        [&](const Tensor& /*in*/, const Tensor& out) { ran_on.push_back(out.device()); });
    parallel(from_vector({1, 3, 100, 300}, {4, 1}));
    CHECK(ran_on == std::vector<Device>{"cpu", second});
    CHECK(parallel.module.running_mean.item() == 2);
    CHECK(parallel.module.num_batches_tracked.item() == 1);
  }
  CHECK(live_bytes("cpu:9") == 0);
  CHECK_ERROR(nn::DataParallel(nn::ReLU(), {}), "at least one device");
}

TEST_CASE("a module whose copies share a member is refused, and left whole") {
  struct Sharing : nn::Layer {
    std::shared_ptr<nn::Linear> inner = std::make_shared<nn::Linear>(1, 1);
    Tensor forward(Tensor x) override { return (*inner)(x); }
    void visit(nn::Visitor& visitor) override { visitor.module("inner", *inner); }
  };
  nn::DataParallel parallel(Sharing(), {"cpu", "cpu:1"});
  CHECK_ERROR(parallel(ones({2, 1})), "got inner.weight shared between copies");
  CHECK(parallel.module.inner->weight.is_leaf());
}

TEST_CASE("forward pre-hooks run in order, and the forward hooks see the input that they leave") {
  nn::ReLU layer;
  Values seen;
  const HookHandle negate = layer.register_forward_pre_hook([](const Tensor& input) { return -input; });
  layer.register_forward_hook([&](const Tensor& input, const Tensor& /*output*/) { seen.push_back(input.item()); });
  layer.register_forward_pre_hook([&](const Tensor& input) { seen.push_back(10 * input.item()); });
  CHECK(layer(full(1, -2.0)).item() == 2);
  negate.remove();
  CHECK(layer(full(1, -2.0)).item() == 0);
  CHECK(seen == Values{20, 2, -20, -2});
}

TEST_CASE("apply visits children before their parent, and does not hide apply<Function>") {
  nn::Sequential inner(nn::Tanh(), nn::Linear(1, 1)), net(nn::ReLU(), inner);
  std::vector<const nn::Module*> order;
  net.apply([&](nn::Module& module) { order.push_back(&module); });
  auto& held = dynamic_cast<nn::Sequential&>(net[1]);
  CHECK(order == std::vector<const nn::Module*>{&net[0], &held[0], &held[1], &held, &net});

  struct Scale : Function {
    explicit Scale(double by) : factor(by) {}
    Tensors forward(const Tensors& in) override { return {in[0] * factor}; }
    Tensors backward(const Tensors& grads) override { return {grads[0] * factor}; }
    double factor;
  };
  struct Triple : nn::Layer {
    Tensor forward(Tensor input) override { return apply<Scale>({input}, 3)[0]; }
  };
  CHECK(Triple()(ones(1)).item() == 3);
}

TEST_CASE("a clone has equal tensors of its own, tied and frozen as the original's are") {
  const nn::Linear tied(2, 2);
  tied.bias.requires_grad_(false);
  nn::Sequential net(tied, nn::BatchNorm1d(2), nn::Sequential(nn::Tanh(), tied));
  net(randn({4, 2})).sum().backward();
  nn::Sequential copy = nn::clone(net);
  const nn::StateDict before = nn::clone(net).state_dict();
  for (const auto& [name, tensor] : net.state_dict()) CHECK(values(before.at(name)) == values(tensor));
  REQUIRE(copy.parameters().size() == 4);
  CHECK_FALSE(copy.parameters()[0].grad().defined());
  CHECK_FALSE(copy.parameters()[1].requires_grad());

  copy(randn({4, 2})).square().sum().backward();
  optim::SGD(copy.parameters(), {.lr = 1}).step();
  for (const auto& [name, tensor] : net.state_dict()) CHECK(values(before.at(name)) == values(tensor));
  CHECK(values(copy.parameters()[0]) != values(tied.weight));
  CHECK(values(copy.state_dict().at("1.running_mean")) != values(before.at("1.running_mean")));
}

TEST_CASE("clone refuses a module that it could only copy in part") {
  struct Pointing : nn::Module {
    void visit(nn::Visitor& visitor) override { visitor.module("inner", *inner); }
    std::shared_ptr<nn::Linear> inner = std::make_shared<nn::Linear>(1, 1);
  } pointing;
  const Tensor weight = pointing.inner->weight;
  CHECK_ERROR(nn::clone(pointing), "inner.weight shared between copies");
  CHECK(pointing.inner->weight.is_same(weight));
  CHECK_ERROR(nn::clone<nn::Module>(pointing), "base class");
  nn::Linear derived(1, 1);
  derived.weight = weight.t();
  CHECK_ERROR(nn::clone(derived), "expected weight to be a leaf");
}

TEST_CASE("frozen parameters count as parameters") {
  const Device device("cpu:24");
  nn::Linear layer(10, 10);
  layer.bias = zeros(10);  // it never required grad
  layer.to(device);
  layer.weight.requires_grad_(false);
  const nn::Linear copy = nn::clone(layer);
  const Tensor loose = ones(5, {.device = device, .requires_grad = true}).requires_grad_(false);
  CHECK(memory_breakdown(device).parameters == 2 * 440 + 20);
  CHECK(memory_breakdown(device).other_tensors == 0);
}

TEST_CASE("a schedule follows an optimizer that moves, and throws once it is gone") {
  optim::SGD first({leaf({1})}, {.lr = 1});
  optim::StepLR schedule(first, 1, 0.5);
  const optim::SGD copy = first;
  auto moved = std::make_unique<optim::SGD>(std::move(first));
  schedule.step();
  CHECK(moved->get_lr() == 0.5);
  CHECK(copy.get_lr() == 1);
  *moved = copy;
  schedule.step();
  CHECK(moved->get_lr() == 0.5);
  moved.reset();
  CHECK_ERROR(schedule.step(), "expected the schedule's optimizer to outlive it");
  CHECK(schedule.last_epoch() == 2);
}

TEST_CASE("schedules keep to their own optimizers when those change places") {
  std::vector<optim::SGD> optimizers = {optim::SGD({leaf({1})}, {.lr = 1}), optim::SGD({leaf({1})}, {.lr = 8})};
  optim::StepLR first(optimizers[0], 1, 0.5), second(optimizers[1], 1, 0.5);
  std::swap(optimizers[0], optimizers[1]);
  first.step();
  CHECK(optimizers[1].get_lr() == 0.5);
  optimizers.erase(optimizers.begin());
  CHECK_ERROR(second.step(), "to outlive it");
  first.step();
  CHECK(optimizers[0].get_lr() == 0.25);
}
