// Saving and resuming a run: weights, optimizer, schedule and random numbers.
#include <memory>

#include "data/files.h"

namespace tally::test {
namespace {

using MakeOptimizer = std::function<std::unique_ptr<optim::Optimizer>(const Tensors&)>;

template <class O, class Options>
MakeOptimizer maker(const Options& options) {
  return [options](const Tensors& parameters) { return std::make_unique<O>(parameters, options); };
}

struct TrainingRun {
  nn::Sequential net{nn::Linear(4, 8), nn::BatchNorm1d(8), nn::Dropout(0.3), nn::Linear(8, 1)};
  std::unique_ptr<optim::Optimizer> optimizer;
  optim::CosineAnnealingLR cosine;
  optim::StepLR stairs;

  explicit TrainingRun(const MakeOptimizer& make)
      : optimizer(make(net.parameters())), cosine(*optimizer, 7, 1e-4), stairs(*optimizer, 3, 0.9) {}

  void train(int steps) {
    for (int step = 0; step < steps; ++step) {
      const Tensor x = randn({6, 4});
      optimizer->zero_grad();
      mse_loss(net(x), x.sum(1, {.keepdim = true})).backward();
      // One parameter's state starts late.
      if (cosine.last_epoch() < 6) net.parameters()[0].set_grad({});
      optimizer->step();
      cosine.step();
      stairs.step();
    }
  }

  std::map<std::string, nn::StateDict> states() const {
    return {{"net", net.state_dict()},
            {"optimizer", optimizer->state_dict()},
            {"cosine", cosine.state_dict()},
            {"stairs", stairs.state_dict()},
            {"random", {{"state", get_rng_state()}}}};
  }

  void load(const std::string& folder) {
    net.load_state_dict(load_safetensors(folder + "/net"));
    optimizer->load_state_dict(load_safetensors(folder + "/optimizer"));
    cosine.load_state_dict(load_safetensors(folder + "/cosine"));
    stairs.load_state_dict(load_safetensors(folder + "/stairs"));
    set_rng_state(load_safetensors(folder + "/random").at("state"));
  }
};

// The bytes of every file.
std::string save_run(const TrainingRun& run, const ScratchFolder& folder) {
  std::string bytes;
  for (const auto& [name, state] : run.states()) {
    save_safetensors(state, folder.path() + "/" + name);
    bytes += contents_of(folder.path() + "/" + name);
  }
  return bytes;
}

// It has no list_state().
struct SignDescent : optim::Optimizer {
  explicit SignDescent(Tensors parameters) : Optimizer("SignDescent", std::move(parameters)) {}
  void step() override {
    const NoGrad no_grad;
    for (const Tensor& parameter : parameters()) parameter -= lr * parameter.grad().sign();
  }
  double lr = 0.5;
};

struct ListedSignDescent : SignDescent {
  using SignDescent::SignDescent;
  optim::StateList list_state() override { return {.settings = {{"lr", &lr}}}; }
};

}  // namespace

TEST_CASE("Training that is saved and resumed equals training straight through, bit for bit", "[resume]") {
  using namespace optim;
  const std::map<std::string, MakeOptimizer> optimizers = {
      {"plain SGD", maker<SGD>(SGDOptions{.lr = 0.05})},
      {"SGD", maker<SGD>(SGDOptions{.lr = 0.05, .momentum = 0.9, .dampening = 0.1})},
      {"Adam", maker<Adam>(AdamOptions{.lr = 0.05})},
      {"AdamW", maker<AdamW>(AdamWOptions{.lr = 0.05})},
      {"Adadelta", maker<Adadelta>(AdadeltaOptions{})},
      {"RMSprop", maker<RMSprop>(RMSpropOptions{.momentum = 0.5, .centered = true})}};
  for (const auto& [name, make] : optimizers) {
    for (const int pause : {0, 5, 7}) {
      CAPTURE(name, pause);
      const ScratchFolder saved, ended;
      manual_seed(1);
      TrainingRun straight(make);
      straight.train(12);
      const std::string expected = save_run(straight, ended);

      manual_seed(1);
      TrainingRun first(make);
      first.train(pause);
      CHECK((save_run(first, saved) != expected));

      manual_seed(2);
      TrainingRun second(make);
      second.train(8);  // all of which must be forgotten
      second.load(saved.path());
      second.train(12 - pause);
      CHECK((save_run(second, ended) == expected));
    }
  }
}

// Release 2 wrote these files after 8 steps, and `later` after 5 more. Every release must read them: never edit them.
TEST_CASE("A run that release 2 saved opens whole, and resumes as it did there", "[resume]") {
  const std::string stored = TALLY_TESTS_DIR "/stored/release2";
  TrainingRun run(maker<optim::AdamW>(optim::AdamWOptions{}));
  run.load(stored);
  const ScratchFolder folder;
  save_run(run, folder);
  for (const auto& [name, state] : run.states()) {
    CAPTURE(name);
    CHECK((contents_of(folder.path() + "/" + name) == contents_of(stored + "/" + name)));
  }
  run.train(5);
  for (const auto& [name, value] : load_safetensors(stored + "/later")) {
    CAPTURE(name);
    // BatchNorm cancels the first bias, so its gradient is rounding error, which differs from one processor to another.
    if (name == "0.bias" || name == "1.running_mean") continue;
    CHECK(allclose(run.net.state_dict().at(name), value, {.atol = 1e-5}));
  }
}

TEST_CASE("An optimizer loads a copy of a state, in its parameters' type and on their device", "[resume]") {
  const Tensor p = ones(3, {.requires_grad = true});
  optim::RMSprop source({p}, {.lr = 0.25, .centered = true});
  p.sum().backward();
  source.step();
  const nn::StateDict state = source.state_dict();

  optim::RMSprop same({p}), other({ones(3, {.dtype = DType::f64, .device = "cpu:1", .requires_grad = true})});
  same.load_state_dict(state);
  other.load_state_dict(state);
  CHECK((other.options.lr == 0.25 && other.options.centered));
  CHECK(memory_breakdown("cpu:1").optimizer_state == 2 * 3 * sizeof(double));
  const Tensor before = state.at("state.0.square_avg").clone();
  same.step();
  CHECK(equal(state.at("state.0.square_avg"), before));
}

TEST_CASE("A wrong state is refused, and changes nothing", "[resume]") {
  const Tensor a = ones(3, {.requires_grad = true}), b = ones(2, {.requires_grad = true});
  optim::Adam source({a, b}, {.lr = 0.5}), target({a, b});
  (a.sum() + b.sum()).backward();
  source.step();
  const auto load_with = [&](const std::string& name, const Tensor& value) {
    nn::StateDict state = source.state_dict();
    state[name] = value;
    return error_from([&] { target.load_state_dict(state); });
  };
  CHECK(load_with("state.1.exp_avg", ones(3)) == "[load_state_dict] expected state.1.exp_avg of shape [2], got [3]");
  CHECK(load_with("Adam.beta1", ones({})) == "[load_state_dict] expected Adam.beta1 in [0, 1), got 1");
  CHECK(load_with("Adam.lr", ones(2)) == "[load_state_dict] expected Adam.lr of shape [], got [2]");
  CHECK(load_with("state.1.step", -ones({})).ends_with("got -1"));
  CHECK(load_with("state.1.step", {}).ends_with("Adam with 2 parameters, got one without state.1.step"));
  CHECK(load_with("state.1.sum", ones({})).ends_with("got one with state.1.sum too"));
  CHECK(load_with("state.2.step", ones({})).ends_with("Adam with 2 parameters, got that of Adam with 3 parameters"));
  CHECK(target.get_lr() == 1e-3);
  CHECK(target.state_dict().at("state.0.exp_avg").numel() == 0);

  CHECK(error_from([&] {
          optim::AdamW({a, b}).load_state_dict(source.state_dict());
        }).ends_with("AdamW with 2 parameters, got that of Adam with 2 parameters"));
  CHECK(
      error_from([&] { optim::StepLR(target, 1).load_state_dict(source.state_dict()); }).ends_with("without base_lr"));
}

TEST_CASE("A user's optimizer needs only step(), and has the rest once it lists its state", "[resume]") {
  const Tensor p = ones({}, {.requires_grad = true});
  p.sum().backward();
  SignDescent old({p});
  old.step();
  CHECK(p.item() == 0.5);
  CHECK(error_from([&] {
          old.set_lr(1);
        }).starts_with("[SignDescent] expected an optimizer that overrides list_state()"));

  ListedSignDescent listed({p}), resumed({p});
  optim::StepLR(listed, 1, 0.5).step();
  resumed.load_state_dict(listed.state_dict());
  resumed.step();
  CHECK(p.item() == 0.25);
}

}  // namespace tally::test
