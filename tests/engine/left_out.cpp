// Layers that a visit() leaves out.
#include <memory>

#include "engine/check.h"

namespace {

// `extra` is its last member, which only the place where the module ends can tell from a neighbour.
template <class Extra>
struct Forgetful : nn::Module {
  explicit Forgetful(Extra layer) : extra(std::move(layer)) {}
  Tensor run(const Tensor& x) { return extra.forward(out.forward(x)); }
  void visit(nn::Visitor& visitor) override { visitor.module("out", out); }

  nn::Linear out{8, 8};
  Extra extra;
};

// Its layers lie outside it.
struct Outsourcing : nn::Layer {
  Tensor forward(Tensor x) override {
    x = out(x);
    for (nn::Layer* layer : layers) x = (*layer)(x);
    return gru ? (*gru)(x).output : x;
  }
  void visit(nn::Visitor& visitor) override { visitor.module("out", out); }

  nn::Linear out{8, 8};
  std::vector<nn::Layer*> layers;
  std::unique_ptr<nn::GRU> gru;
};

struct AddsInTraining : nn::Layer {
  Tensor forward(Tensor x) override { return is_training() ? x + rand_like(x) : x; }
};

template <class Run>
bool is_steady(Run run) {
  return equal(run(ones({16, 8})), run(ones({16, 8})));
}

}  // namespace

TEST_CASE("a member with tensors that visit leaves out is named") {
  Forgetful net(nn::Linear(8, 3));
  CHECK_ERROR(net.parameters(), "Forgetful<tally::nn::Linear> to list its tally::nn::Linear");
  CHECK_ERROR(net.state_dict(), "its weight [3, 8] is never trained, moved or saved");
  CHECK_ERROR(net.eval(), "[visit]");
  CHECK_ERROR(net.to(DType::f64), "[visit]");
  CHECK(net.out.weight.dtype() == DType::f32);
  CHECK_ERROR(Forgetful(nn::BatchNorm1d(8, {.affine = false})).parameters(), "running_mean [8]");
  CHECK_ERROR(Forgetful(nn::Sequential(nn::ReLU(), nn::Linear(8, 2))).parameters(), "1.weight [2, 8]");
  nn::ModuleList<Forgetful<nn::Linear>> list = {net};
  CHECK_ERROR(list.parameters(), "to list its tally::nn::Linear");
}

TEST_CASE("a member with only a mode follows train and eval, listed or not") {
  const auto check = [](auto net) {
    const auto run = [&](const Tensor& x) { return net.run(x); };
    CHECK(net.parameters().size() == 2);
    net.eval();
    CHECK(is_steady(run));
    net.train();
    CHECK_FALSE(is_steady(run));
  };
  check(Forgetful(nn::Dropout()));
  check(Forgetful(AddsInTraining()));
  check(Forgetful(nn::Sequential(nn::ReLU(), nn::Dropout())));
}

TEST_CASE("a neighbour, a pool and a member whose tensors are listed are not left out") {
  struct {
    Forgetful<nn::MaxPool1d> net{nn::MaxPool1d(2)};
    nn::Linear neighbour{8, 8};
    nn::Dropout dropout;
  } both;
  both.net.eval();
  CHECK(both.dropout.is_training());

  Forgetful tied(nn::Linear(8, 8, {.bias = false}));
  tied.extra.weight = tied.out.weight;
  CHECK(tied.parameters().size() == 2);
  CHECK_ERROR(nn::clone(tied), "[visit]");
}

TEST_CASE("a layer that lies outside its owner is named when the owner calls it") {
  nn::Sequential block(nn::Linear(8, 8), nn::BatchNorm1d(8));
  nn::Sequential other = nn::clone(nn::Sequential(block, nn::ReLU()));
  other.apply([](nn::Module&) {});  // to initialise or move it is not to list it
  other.to(Device());
  Outsourcing net;
  net.layers = {&other};
  const Tensor x = ones({2, 8});
  net(x);  // nothing relies on visit() yet
  const optim::SGD optimizer(net.parameters());
  CHECK_ERROR(net(x), "Outsourcing to list its tally::nn::Sequential");

  SECTION("unless it is frozen") { other.requires_grad_(false); }
  std::optional<optim::SGD> its_own;
  SECTION("or trained") { its_own.emplace(other.parameters()); }
  CHECK_NOTHROW(net(x));
  net.out = nn::Linear(8, 8);  // new, and listed
  CHECK_NOTHROW(net(x));
  net.gru = std::make_unique<nn::GRU>(8, 8);
  CHECK_ERROR(net(x), "to list its tally::nn::GRU");
}

TEST_CASE("a layer that lies outside its owner has the owner's mode, until it is given its own") {
  nn::Dropout dropout;
  Outsourcing net;
  net.layers = {&dropout};
  net.eval();
  CHECK(is_steady(std::ref(net)));
  CHECK_FALSE(is_steady(std::ref(dropout)));  // only while the owner calls it
  net.train();
  CHECK_FALSE(is_steady(std::ref(net)));
  net.eval();
  dropout.train();
  CHECK_FALSE(is_steady(std::ref(net)));
}

TEST_CASE("what a hook calls is not taken for a member") {
  nn::Sequential net(nn::Linear(8, 8));
  nn::Linear probe(8, 2);
  net[0].register_forward_hook([&](const Tensor&, const Tensor& output) { probe(output); });
  net.eval();
  CHECK_NOTHROW(net(ones({2, 8})));
}
