// Training fits, and the validation after it does not. Its batches are larger, and gradients are still on.
#include "scenario.h"

namespace scenarios {
namespace {

void train_and_validate(Run& run) {
  constexpr std::int64_t depth = 16, width = 1024, training_rows = 32768, validation_rows = 8 * training_rows;
  run.note("this one always runs on a meta device of 12 GiB");
  run.expect_no_growth();
  if (run.leaky) run.expect_out_of_memory();
  nn::Sequential model;
  for (int i = 0; i < depth; ++i) model.push_back(nn::Sequential(nn::Linear(width, width), nn::Tanh()));
  model.to(run.device);
  optim::SGD optimizer(model.parameters(), {.lr = 0.01});

  while (run.next_step()) {
    optimizer.zero_grad();
    model(randn({training_rows, width}, {.device = run.device})).square().mean().backward();
    optimizer.step();
    if (run.step() % 6 != 0) continue;

    model.eval();  // this does not switch gradients off
    const GradMode mode(run.leaky);
    const Tensor batch = randn({validation_rows, width}, {.device = run.device});
    try {
      const Tensor prediction = model(batch);  // THE CAUSE: it saves each layer's output, and no backward comes
    } catch (const OutOfMemory& error) {
      run.ran_out(error);
    }
    model.train();
  }
}

}  // namespace

extern const Scenario validation_peak = {
    .name = "validation-peak", .script = train_and_validate, .adjust = on_a_12_gib_card};

}  // namespace scenarios
