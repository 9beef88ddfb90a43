#include "tally/nn/schedule.h"

#include <cmath>
#include <numbers>

#include "tally/nn/construction.h"
#include "tally/nn/stored.h"

namespace tally::optim {

LRScheduler::LRScheduler(Optimizer& optimizer) : base_lr_(optimizer.get_lr()) {
  if (!optimizer.address_) optimizer.address_ = std::make_shared<Optimizer*>(&optimizer);
  optimizer_ = optimizer.address_;
}

void LRScheduler::step() {
  const std::shared_ptr<Optimizer*> address = optimizer_.lock();
  if (!address) {
    detail::fail("LRScheduler", "expected the schedule's optimizer to outlive it, got one that no longer exists");
  }
  Optimizer& optimizer = **address;
  optimizer.set_lr(next_lr(last_epoch_ + 1, optimizer.get_lr()));
  ++last_epoch_;
}

nn::StateDict LRScheduler::state_dict() const {
  return {{"base_lr", detail::stored_number(base_lr_)}, {"last_epoch", detail::stored_count(last_epoch_)}};
}

void LRScheduler::load_state_dict(const nn::StateDict& state) {
  detail::check_same_names("a schedule", state_dict(), state);
  const double base_lr = detail::load_number(state, "base_lr");
  last_epoch_ = detail::load_count(state, "last_epoch");
  base_lr_ = base_lr;
}

StepLR::StepLR(Optimizer& optimizer, std::int64_t step_size, double gamma)
    : LRScheduler(optimizer), step_size_(step_size), gamma_(gamma) {
  detail::check_positive("StepLR", "step_size", step_size);
  detail::check_setting("StepLR", "gamma", gamma);
}

double StepLR::next_lr(std::int64_t epoch, double lr) const { return epoch % step_size_ == 0 ? lr * gamma_ : lr; }

CosineAnnealingLR::CosineAnnealingLR(Optimizer& optimizer, std::int64_t t_max, double eta_min)
    : LRScheduler(optimizer), t_max_(t_max), eta_min_(eta_min) {
  detail::check_positive("CosineAnnealingLR", "t_max", t_max);
  detail::check_setting("CosineAnnealingLR", "eta_min", eta_min);
}

double CosineAnnealingLR::next_lr(std::int64_t epoch, double lr) const {
  const auto height = [&](std::int64_t at) { return (1 + std::cos(std::numbers::pi * at / t_max_)) / 2; };
  // At the bottom the height is zero, and no ratio leads up from there.
  if (height(epoch - 1) == 0) return lr + (base_lr() - eta_min_) * height(epoch);
  return eta_min_ + (lr - eta_min_) * height(epoch) / height(epoch - 1);
}

}  // namespace tally::optim
