// Each optimizer and schedule against PyTorch's. scripts/make_reference.py reads the rows, and mirrors our results.
#include <memory>

#include "ops/compare.h"
#include "support/formula.h"
#include "tally/catch.h"
#include "tally/tally.h"

namespace tally::test {
namespace {

struct OptimizerCase {
  std::string pytorch, inputs;
  std::unique_ptr<optim::Optimizer> (*build)(const Tensors&);
};

#define OPTIMIZER(pytorch, inputs, Type, ...)                                                 \
  (OptimizerCase{pytorch, inputs, [](const Tensors& p) -> std::unique_ptr<optim::Optimizer> { \
                   return std::make_unique<optim::Type>(p, optim::Type##Options __VA_ARGS__); \
                 }})

std::vector<OptimizerCase> optimizer_cases() {
  return {
      OPTIMIZER("SGD(p)", "5x7 3", SGD, {}),
      OPTIMIZER("SGD(p, 0.1, weight_decay=0.2)", "5x7 .", SGD, {.lr = 0.1, .weight_decay = 0.2}),
      OPTIMIZER("SGD(p, 0.1, 0.9)", "5x7 3", SGD, {.lr = 0.1, .momentum = 0.9}),
      OPTIMIZER("SGD(p, 0.1, 0.9, 0.3, 0.2)", "5x7 3", SGD,
                {.lr = 0.1, .momentum = 0.9, .dampening = 0.3, .weight_decay = 0.2}),
      OPTIMIZER("SGD(p, 0.1, 0.8, 0, 0.2, True)", "5x7 3", SGD,
                {.lr = 0.1, .momentum = 0.8, .weight_decay = 0.2, .nesterov = true}),
      OPTIMIZER("Adam(p)", "5x7 3", Adam, {}),
      OPTIMIZER("Adam(p, 0.1, (0.5, 0.8), 0.01)", "5x7 .", Adam, {.lr = 0.1, .beta1 = 0.5, .beta2 = 0.8, .eps = 0.01}),
      OPTIMIZER("Adam(p, 0.1, weight_decay=0.2)", "5x7 3", Adam, {.lr = 0.1, .weight_decay = 0.2}),
      OPTIMIZER("AdamW(p)", "5x7 3", AdamW, {}),
      OPTIMIZER("AdamW(p, 0.1, (0.5, 0.8), 0.01, 0.2)", "5x7 .", AdamW, {0.1, 0.5, 0.8, 0.01, 0.2}),
      OPTIMIZER("Adadelta(p)", "5x7 3", Adadelta, {}),
      OPTIMIZER("Adadelta(p, 0.5, 0.7, 0.01, 0.2)", "5x7 .", Adadelta, {0.5, 0.7, 0.01, 0.2}),
      OPTIMIZER("RMSprop(p)", "5x7 3", RMSprop, {}),
      OPTIMIZER("RMSprop(p, 0.05, 0.8, 0.01, 0.2, 0.5)", "5x7 .", RMSprop, {0.05, 0.8, 0.01, 0.2, 0.5}),
      OPTIMIZER("RMSprop(p, 0.05, 0.8, centered=True)", "5x7 3", RMSprop, {.lr = 0.05, .alpha = 0.8, .centered = true}),
  };
}

struct ScheduleCase {
  std::string pytorch, inputs;
  std::unique_ptr<optim::LRScheduler> (*build)(optim::Optimizer&);
};

#define SCHEDULE(pytorch, inputs, Type, ...)                                                      \
  (ScheduleCase{pytorch, inputs, [](optim::Optimizer& o) -> std::unique_ptr<optim::LRScheduler> { \
                  return std::make_unique<optim::Type>(o, __VA_ARGS__);                           \
                }})

std::vector<ScheduleCase> schedule_cases() {
  return {
      SCHEDULE("StepLR(o, 4)", "5x7", StepLR, 4),
      SCHEDULE("StepLR(o, 1, 0.7)", "5x7", StepLR, 1, 0.7),
      SCHEDULE("CosineAnnealingLR(o, 12)", "5x7", CosineAnnealingLR, 12),
      SCHEDULE("CosineAnnealingLR(o, 3, 0.01)", "5x7", CosineAnnealingLR, 3, 0.01),
  };
}

// Twelve steps with clipped gradients. The rate is halved by hand after the fifth, which a schedule must go on from.
Results schedule_results(const ScheduleCase& row, DType dtype) {
  const Tensor a = make_inputs(row.inputs, dtype)[0];
  optim::SGD optimizer({a}, {.lr = 0.5});
  const auto schedule = row.build(optimizer);
  std::vector<double> rates;
  Tensors norms;
  for (int step = 0; step < 12; ++step) {
    optimizer.zero_grad();
    weighted_sum(a.sin(), 100 + step).backward();
    norms.push_back(nn::clip_grad_norm_({a}, 2.8));
    optimizer.step();
    schedule->step();
    if (step == 4) optimizer.set_lr(optimizer.get_lr() / 2);
    rates.push_back(optimizer.get_lr());
  }
  return {{"a", a}, {"norms", stack(norms)}, {"rates", from_vector(rates, 12)}};
}

// The second parameter has a gradient on odd steps only, so its state must start late and count its own steps.
Results optimizer_results(optim::Optimizer& optimizer) {
  const Tensors& p = optimizer.parameters();
  for (int step = 0; step < 6; ++step) {
    optimizer.zero_grad();
    weighted_sum(p[0].sin(), 100 + step).backward();
    if (step % 2 == 1) weighted_sum(p[1].square(), 100 + step).backward();
    optimizer.step();
  }
  return {{"a", p[0]}, {"b", p[1]}};
}

}  // namespace

TEST_CASE("Optimizers match PyTorch over six steps", "[optimizers]") {
  for (const OptimizerCase& row : optimizer_cases()) {
    for (const DType dtype : {DType::f64, DType::f32}) {
      for (const bool transposed : {false, true}) {
        const std::string name = row.pytorch + " of " + row.inputs;
        CAPTURE(name, dtype, transposed);
        Tensors parameters = make_inputs(row.inputs, dtype);
        if (transposed) parameters[0] = parameters[0].t().contiguous().t().detach().requires_grad_();
        CHECK(difference_from_reference(optimizer_results(*row.build(parameters)), "optimizers", name, dtype) == "");
      }
    }
  }
}

TEST_CASE("Schedules and clipping match PyTorch over twelve steps", "[optimizers]") {
  for (const ScheduleCase& row : schedule_cases()) {
    for (const DType dtype : {DType::f64, DType::f32}) {
      const std::string name = row.pytorch + " of " + row.inputs;
      CAPTURE(name, dtype);
      CHECK(difference_from_reference(schedule_results(row, dtype), "schedules", name, dtype) == "");
    }
  }
}

TEST_CASE("No optimizer grows", "[optimizers]") {
  for (const OptimizerCase& row : optimizer_cases()) {
    INFO(row.pytorch);
    const auto optimizer = row.build(make_inputs(row.inputs, DType::f32));
    CHECK_NO_GROWTH([&] { optimizer_results(*optimizer); });
  }
}

}  // namespace tally::test
