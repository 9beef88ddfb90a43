// Whole networks, and the tools around them, on any GPU.
#include "../../examples/gpt2.h"
#include "../../examples/resnet18.h"
#include "cuda/devices.h"
#include "data/files.h"

namespace tally::test {
namespace {

constexpr examples::Gpt2Options little_gpt2 = {.vocabulary = 20, .positions = 48, .width = 8, .heads = 2, .layers = 2};

template <class Model>
Model placed(Model model, const TensorOptions& options) {
  model.to(*options.dtype);
  fill_parameters(model);
  model.to(options.device);
  return model;
}

Results with_gradients(const nn::Module& model, const Tensor& output) {
  weighted_sum(output, 100).backward();
  Results results = {{"output", output}};
  for (const auto& [name, parameter] : model.named_parameters()) results.emplace_back(name, parameter.grad());
  return results;
}

}  // namespace

TEST_CASE("GPT-2 follows the CPU, with dropout and with checkpoints", "[device][process-gpt2]") {
  for (const bool checkpointed : {false, true}) {
    check_against_cpu(tested_gpu(), [&](const TensorOptions& options) {
      examples::Gpt2 model = placed(examples::Gpt2(little_gpt2), options);
      model.checkpointed = checkpointed && options.device != Device();
      manual_seed(1);
      return with_gradients(model, model(integers({2, 8}, 0, 20, options.device)));
    });
  }
}

TEST_CASE("will_it_fit predicts a real run's peak, but for the libraries' workspace", "[device][process-gpt2]") {
  const auto step_on = [](Device device) {
    nn::Sequential model(nn::Linear(8, 512), nn::Tanh(), nn::Linear(512, 1));
    model.to(device);
    return [=](std::int64_t batch) mutable {
      model.zero_grad();
      model(ones({batch, 8}, {.device = device})).mean().backward();
    };
  };
  constexpr std::int64_t batch = 256, workspace = 33 << 20;
  const std::int64_t predicted = will_it_fit(step_on(DeviceType::meta), 1 << 30, {.batch_size = batch}).peak.live();
  const std::int64_t before = memory_breakdown().live();
  auto step = step_on(tested_gpu());
  const std::int64_t real = check_growth([&] { step(batch); }, {.steps = 12}).peak_live_bytes() - before;
  WARN("predicted " << predicted << " B, and took " << real << " B");
  CHECK(real >= predicted);
  CHECK(real <= predicted + workspace);
}

TEST_CASE("GPT-2 follows the CPU with a key-value cache", "[device][process-gpt2]") {
  check_against_cpu(tested_gpu(), [&](const TensorOptions& options) {
    examples::Gpt2 model = placed(examples::Gpt2(little_gpt2), options);
    model.eval();
    const NoGrad no_grad;
    examples::Gpt2::Caches caches = model.make_caches(2, 7);
    Tensors pieces;
    for (const Tensor& ids : integers({2, 7}, 0, 20, options.device).split(3, 1)) pieces.push_back(model(ids, &caches));
    return Results{{"logits", cat(pieces, 1)}};
  });
}

// In f32, rounding could put an element on the other side of a ReLU's kink, and so change a gradient a lot.
TEST_CASE("ResNet-18 follows the CPU in f64, with checkpoints too", "[device][process-resnet18]") {
  const auto compute = [](Device device, bool checkpointed) {
    const TensorOptions options = {DType::f64, device};
    examples::ResNet18 model = placed(examples::ResNet18(3, 2), options);
    model.checkpointed = checkpointed;
    Results results = with_gradients(model, model(reals({4, 3, 33, 33}, 0, options)));
    model.eval();
    results.emplace_back("in eval mode", model(reals({1, 3, 33, 33}, 1, options)));
    return results;
  };
  for (const bool checkpointed : {false, true})
    check_same(compute(tested_gpu(), checkpointed), compute({}, checkpointed));
}

TEST_CASE("An LSTM follows the CPU, with its saved tensors moved to the host", "[device]") {
  check_against_cpu(tested_gpu(), [](const TensorOptions& options) {
    nn::LSTM model = placed(nn::LSTM(3, 4, {.num_layers = 2, .bidirectional = true}), options);
    const SavedTensorsHooks offload([](const Tensor& saved) { return saved.detach().to("cpu"); },
                                    [&](const Tensor& packed) { return packed.to(options.device); });
    return with_gradients(model, model(reals({5, 2, 3}, 0, options)).output);
  });
}

TEST_CASE("Training follows the CPU through clipping, a schedule, and a stop to save and load", "[device]") {
  const ScratchFolder folder;
  const std::string weights = folder.path() + "/weights", state = folder.path() + "/state";
  const auto check_with = [&](const auto make_optimizer) {
    check_against_cpu(tested_gpu(), [&](const TensorOptions& options) {
      for (const bool resumed : {false, true}) {
        nn::Linear model = placed(nn::Linear(6, 4), options);
        auto optimizer = make_optimizer(model.parameters());
        if (resumed) {
          model.load_state_dict(load_safetensors(weights, {.device = options.device}));
          optimizer.load_state_dict(load_safetensors(state));
        }
        optim::CosineAnnealingLR schedule(optimizer, 4);
        for (int step = 0; step < 2; ++step) {
          optimizer.zero_grad();
          weighted_sum(model(reals({5, 6}, step, options)).tanh(), 100).backward();
          nn::clip_grad_norm_(model.parameters(), 0.5);
          optimizer.step();
          schedule.step();
        }
        save_safetensors(model.state_dict(), weights);
        save_safetensors(optimizer.state_dict(), state);
      }
      const nn::StateDict saved = load_safetensors(weights);
      return Results{{"weight", saved.at("weight")}, {"bias", saved.at("bias")}};
    });
  };
  check_with([](const Tensors& parameters) { return optim::AdamW(parameters); });
  check_with([](const Tensors& parameters) { return optim::Adadelta(parameters); });
  check_with([](const Tensors& parameters) { return optim::RMSprop(parameters); });
}

// Each token's attention is one longer than the last, so every step gives cuBLAS new shapes.
TEST_CASE("Generating text is flat, and grows in grad mode", "[device][process-growth]") {
  const TensorOptions options = {DType::f32, tested_gpu()};
  examples::Gpt2 model = placed(examples::Gpt2(little_gpt2), options);
  model.eval();
  for (const bool leaky : {false, true}) {
    std::optional<NoGrad> no_grad;
    if (!leaky) no_grad.emplace();
    examples::Gpt2::Caches caches = model.make_caches(1, little_gpt2.positions);
    Tensor ids = integers({1, 1}, 0, 20, options.device);
    const GrowthReport report = check_growth([&] {
      ids = model(ids, &caches).argmax(2);
      ids.item();
    });
    CAPTURE(report);
    CHECK(report.grows() == leaky);
  }
}

TEST_CASE("Training on images of ever new sizes is flat", "[device][process-growth]") {
  const TensorOptions options = {DType::f32, tested_gpu()};
  nn::Sequential net = placed(nn::Sequential(nn::Conv2d(2, 3, 3), nn::BatchNorm2d(3)), options);
  std::int64_t width = 4;
  const GrowthReport report = check_growth([&] {
    net.zero_grad();
    net(rand({2, 2, 4, ++width}, options)).square().mean().backward();
    synchronize(options.device);
  });
  CAPTURE(report);
  CHECK(report.verdict() == GrowthVerdict::flat);
}

}  // namespace tally::test
