// Fine-tunes ResNet-18 for ten new classes, checks that memory stays flat, and asks what would fit on a graphics card.
#include "resnet18.h"

#include <iostream>

#include "command.h"

using namespace tally;
using examples::ResNet18;

namespace {

constexpr const char* usage = "usage: example-resnet18 (WEIGHTS.safetensors | --small) [CIFAR10_FOLDER]";

// Keeps the early features as they are, and trains the last stage and a new output layer.
Tensors prepare(ResNet18& model) {
  model.requires_grad_(false);
  model.stages.back().requires_grad_();
  model.fc = nn::Linear(model.fc.weight.size(1), data::Images::classes);
  return model.parameters();  // an optimizer passes over those with no gradient
}

Tensor enlarged(const Tensor& images, std::int64_t side) {
  return interpolate(examples::standardised(images), {.size = side, .mode = InterpolateMode::bilinear});
}

bool fine_tune(ResNet18& model, const data::Images& train, const data::Images& test, std::int64_t side) {
  constexpr int steps = 40;
  optim::AdamW optimizer(prepare(model), {.lr = 3e-3});
  optim::CosineAnnealingLR schedule(optimizer, steps);
  data::Loader loader(train, {.batch_size = 16, .drop_last = true});
  const GrowthReport report = check_growth(
      [&] {
        const data::Batch batch = loader.next();
        optimizer.zero_grad();
        cross_entropy(model(enlarged(batch.images, side)), batch.labels).backward();
        optimizer.step();
        schedule.step();
      },
      {.steps = steps});

  model.eval();
  const NoGrad no_grad;
  const data::Batch batch = data::Loader(test, {.batch_size = 100}).next();
  const Tensor right = model(enlarged(batch.images, side)).argmax(1) == batch.labels;
  std::cout << "accuracy on " << test.source << ": " << right.sum().item() << " of " << right.numel() << "\n\n"
            << report;
  return report.grows();
}

// To train every layer at 224 x 224. The meta device has addresses and no memory, so any machine can answer.
void ask_what_fits(const ResNet18& trained, std::int64_t limit) {
  ResNet18 model = nn::clone(trained);  // a plain copy shares its weights, and would move them
  model.to("meta");
  model.train();
  model.requires_grad_();
  optim::AdamW optimizer(model.parameters());
  const auto step = [&](std::int64_t batch) {
    const Tensor labels = zeros({batch}, {.dtype = DType::i64, .device = "meta"});
    optimizer.zero_grad();
    cross_entropy(model(empty({batch, 3, 224, 224}, {.device = "meta"})), labels).backward();
    optimizer.step();
  };
  std::cout << '\n' << will_it_fit(step, limit, {.batch_size = 256});
  model.checkpointed = true;
  std::cout << "\nWith checkpoints:\n" << will_it_fit(step, limit, {.batch_size = 256});
}

bool run(const examples::Arguments& arguments) {
  if (arguments.rest.size() > 1) throw examples::UsageError("expected one folder, got " + arguments.rest[1] + " too");
  const auto images = [&](data::Split split) {
    return arguments.rest.empty() ? data::generate_images({3, 32, 32}, 640, 0, split)
                                  : data::load_cifar10(arguments.rest[0], split);
  };

  manual_seed(0);
  const bool small = arguments.flags.contains("--small");
  ResNet18 model(1000, small ? 4 : 64);
  if (!small) model.load_state_dict(load_safetensors(arguments.weights));
  const bool grows = fine_tune(model, images(data::Split::train), images(data::Split::test), small ? 40 : 128);
  ask_what_fits(model, parse_bytes(small ? "256 MiB" : "4 GiB"));
  return grows;
}

}  // namespace

int main(int argc, char** argv) { return examples::run_command({argv + 1, argv + argc}, usage, {"--small"}, run); }
