// What the examples save for backward at full size, weights apart. It is measured on `meta`, which computes nothing.
#pragma once

#include "../../examples/gpt2.h"
#include "../../examples/resnet18.h"

namespace tally::test {

struct SavedBytes {
  std::int64_t plain = 0, checkpointed = 0;
};

// `forward` makes its own input, so that the graph alone holds it, and it counts.
template <class Model, class Forward>
SavedBytes saved_by(Model& model, Forward forward) {
  const auto measure = [&](bool checkpointed) {
    model.checkpointed = checkpointed;
    const Tensor output = forward();
    return memory_breakdown("meta").saved_for_backward;
  };
  return {measure(false), measure(true)};
}

// distilgpt2's blocks on 1 x 512 tokens, in eval mode.
inline SavedBytes saved_by_gpt2() {
  // Random weights are slow to draw, so the tables are left out, and the blocks are cloned on `meta`.
  examples::Gpt2 model({.vocabulary = 1, .positions = 1, .layers = 1});
  model.to("meta");
  while (model.blocks.size() < 6) model.blocks.push_back(nn::clone(model.blocks[0]));
  model.eval();
  return saved_by(model, [&] {
    return model.run_blocks(zeros({1, 512, 768}, {.device = "meta", .requires_grad = true}).clone());
  });
}

// ResNet-18 on 8 images of 224 x 224, in training.
inline SavedBytes saved_by_resnet18() {
  examples::ResNet18 model;
  model.to("meta");
  return saved_by(model, [&] { return model(zeros({8, 3, 224, 224}, {.device = "meta"})); });
}

}  // namespace tally::test
