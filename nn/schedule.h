// Schedules for the learning rate. Call step() after the optimizer's, once an epoch or once a batch.
#pragma once

#include <cstdint>

#include "tally/nn/optim.h"

namespace tally::optim {

// Each rate follows from the optimizer's present one, as in PyTorch, so schedules combine with each other and set_lr.
class LRScheduler {
 public:
  virtual ~LRScheduler() = default;

  void step();                                             // throws if the optimizer is gone
  std::int64_t last_epoch() const { return last_epoch_; }  // the calls of step() so far

  // How far it has come. The rate itself is in the optimizer's state.
  nn::StateDict state_dict() const;
  void load_state_dict(const nn::StateDict& state);

 protected:
  explicit LRScheduler(Optimizer& optimizer);

  // The rate for `epoch`, which counts from 1, given that of the epoch before.
  virtual double next_lr(std::int64_t epoch, double lr) const = 0;
  double base_lr() const { return base_lr_; }  // the rate at the start

 private:
  std::weak_ptr<Optimizer*> optimizer_;
  double base_lr_;
  std::int64_t last_epoch_ = 0;
};

// Multiplies the rate by `gamma` at every `step_size`th step.
class StepLR : public LRScheduler {
 public:
  StepLR(Optimizer& optimizer, std::int64_t step_size, double gamma = 0.1);

 private:
  double next_lr(std::int64_t epoch, double lr) const override;

  std::int64_t step_size_;
  double gamma_;
};

// Follows half a cosine down to `eta_min` in `t_max` steps, and then the other half up again.
class CosineAnnealingLR : public LRScheduler {
 public:
  CosineAnnealingLR(Optimizer& optimizer, std::int64_t t_max, double eta_min = 0);

 private:
  double next_lr(std::int64_t epoch, double lr) const override;

  std::int64_t t_max_;
  double eta_min_;
};

}  // namespace tally::optim
