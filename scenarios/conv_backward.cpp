// PyTorch issues 1217 and 1272: host memory grew by 70 MB an epoch in the CIFAR-10 tutorial. PyTorch's own ownership
// was sound. The leak was inside cuDNN's Winograd convolutions.
#include <fmt/format.h>

#include <cstdlib>

#include "models.h"
#include "scenario.h"

namespace scenarios {
namespace {

// A model of those closed libraries, which are long gone. Only the amount is the report's: 70 MB over 12,500 steps
// of two convolutions.
constexpr std::size_t lost_per_call = 70'000'000 / 12'500 / 2;

[[gnu::noinline]] void plan_winograd() {
  [[maybe_unused]] void* volatile plan = std::malloc(lost_per_call);  // THE FAULT: nothing frees it
}

struct WinogradConvolution : Function {
  Tensors forward(const Tensors& in) override {
    save_for_backward(in);
    return {conv2d(in[0], in[1], in[2])};
  }
  Tensors backward(const Tensors& grads) override {
    plan_winograd();
    const EnableGrad recording;
    Tensors in = saved_tensors();
    for (Tensor& tensor : in) tensor = tensor.detach().requires_grad_();
    return grad({conv2d(in[0], in[1], in[2])}, in, {.grad_outputs = grads});
  }
};

struct LegacyConv2d : nn::Conv2d {
  using nn::Conv2d::Conv2d;
  Tensor forward(Tensor x) override { return apply<WinogradConvolution>({x, weight, bias})[0]; }
};

void train_cifar(Run& run) {
  data::Loader loader(
      run.data.empty() ? data::generate_images({3, 32, 32}, 1000, run.seed) : data::load_cifar10(run.data),
      {.batch_size = 4, .seed = run.seed, .device = run.device});
  run.note("data: " + loader.images().source);
  if (run.leaky)
    run.note(fmt::format("the library is a model, which loses {} bytes in each of two calls a step, as reported",
                         lost_per_call));
  if (run.no_backward) run.expect_no_growth();  // the reporter's control

  const std::int64_t channels = run.size(128, 16);
  nn::Sequential net = run.leaky ? cifar_net<LegacyConv2d>(channels) : cifar_net<nn::Conv2d>(channels);
  net.to(run.device);
  optim::SGD optimizer(net.parameters(), {.lr = 1e-3, .momentum = 0.9});

  while (run.next_step()) {
    const auto [images, labels] = loader.next();
    optimizer.zero_grad();
    const Tensor loss = cross_entropy(net((images - 0.5) / 0.5), labels);
    if (!run.no_backward) loss.backward();
    optimizer.step();
    run.log(loss);
  }
}

}  // namespace

extern const Scenario conv_backward = {.name = "conv-backward", .script = train_cifar, .reads = "CIFAR-10"};

}  // namespace scenarios
