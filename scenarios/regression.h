// The small task that the short lessons share, so that each file shows little besides its fault.
#pragma once

#include "scenario.h"

namespace scenarios {

// Two layers learn the sum of the sines of their inputs.
struct Regression {
  static constexpr std::int64_t features = 16, width = 128;

  explicit Regression(const Run& run) : batch_size(run.size(4096, 128)), device(run.device) { model.to(device); }

  std::pair<Tensor, Tensor> batch() const {
    const Tensor input = randn({batch_size, features}, {.device = device});
    return {input, input.sin().sum({1}, {.keepdim = true})};
  }
  Tensor hidden(const Tensor& input) { return model[1](model[0](input)); }
  Tensor head(const Tensor& hidden) { return model[2](hidden); }

  // One ordinary training step, which returns its loss.
  Tensor train() {
    const auto [input, target] = batch();
    return descend(mse_loss(model(input), target));
  }
  Tensor descend(Tensor loss) {
    optimizer.zero_grad();
    loss.backward();
    optimizer.step();
    return loss;
  }

  std::int64_t batch_size;
  Device device;
  nn::Sequential model = {nn::Linear(features, width), nn::Tanh(), nn::Linear(width, 1)};
  optim::SGD optimizer{model.parameters(), {.lr = 0.01}};
};

}  // namespace scenarios
