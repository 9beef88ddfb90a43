// ResNet-18, with the member names of timm and torchvision, so that their weights load as they are.
#pragma once

#include <tally/tally.h>

namespace tally::examples {

struct ResidualBlock : nn::Layer {
  nn::Conv2d conv1, conv2;
  nn::BatchNorm2d bn1, bn2;
  nn::Sequential downsample;  // empty, and so the identity, unless the shape changes

  ResidualBlock(std::int64_t in, std::int64_t out, std::int64_t stride)
      : conv1(in, out, 3, {.stride = stride, .padding = 1, .bias = false}),
        conv2(out, out, 3, {.padding = 1, .bias = false}),
        bn1(out),
        bn2(out) {
    if (in == out && stride == 1) return;
    downsample.push_back(nn::Conv2d(in, out, 1, {.stride = stride, .bias = false}));
    downsample.push_back(nn::BatchNorm2d(out));
  }

  Tensor forward(Tensor x) override { return relu(bn2(conv2(relu(bn1(conv1(x))))) + downsample(x)); }

  void visit(nn::Visitor& visitor) override {
    visitor.module("conv1", conv1);
    visitor.module("bn1", bn1);
    visitor.module("conv2", conv2);
    visitor.module("bn2", bn2);
    visitor.module("downsample", downsample);
  }
};

struct ResNet18 : nn::Layer {
  nn::Conv2d conv1;
  nn::BatchNorm2d bn1;
  std::vector<nn::ModuleList<ResidualBlock>> stages;
  nn::Linear fc;
  bool checkpointed = false;  // whether the stem and each block run again in backward, and save only their input

  explicit ResNet18(std::int64_t classes = 1000, std::int64_t width = 64)
      : conv1(3, width, 7, {.stride = 2, .padding = 3, .bias = false}), bn1(width), fc(8 * width, classes) {
    stages.push_back({ResidualBlock(width, width, 1), ResidualBlock(width, width, 1)});
    for (const std::int64_t out : {2 * width, 4 * width, 8 * width}) {
      stages.push_back({ResidualBlock(out / 2, out, 2), ResidualBlock(out, out, 1)});
    }
  }

  // From images [batch, 3, height, width] to scores [batch, classes].
  Tensor forward(Tensor x) override {
    const auto run = [&](auto part) { x = checkpointed ? checkpoint(part, x) : part(x); };
    run([this](const Tensor& images) {
      return max_pool2d(relu(bn1(conv1(images))), {.kernel_size = 3, .stride = 2, .padding = 1});
    });
    for (auto& stage : stages) {
      for (ResidualBlock& block : stage) run(std::ref(block));
    }
    return fc(adaptive_avg_pool2d(x, 1).flatten(1));
  }

  void visit(nn::Visitor& visitor) override {
    visitor.module("conv1", conv1);
    visitor.module("bn1", bn1);
    for (std::size_t i = 0; i < stages.size(); ++i) visitor.module("layer" + std::to_string(i + 1), stages[i]);
    visitor.module("fc", fc);
  }
};

// The published weights expect each colour standardised as over ImageNet. The images are from 0 to 1.
inline Tensor standardised(const Tensor& images) {
  return (images - from_vector({0.485, 0.456, 0.406}, {3, 1, 1}, images.options())) /
         from_vector({0.229, 0.224, 0.225}, {3, 1, 1}, images.options());
}

}  // namespace tally::examples
