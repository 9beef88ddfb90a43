// One element of each optimizer step, for host and device. Constants are worked out in f64 and rounded once.
#pragma once

#include <cmath>

#include "tally/kernels/scalar.h"

namespace tally::kernels {

template <class T>
class SgdRule {
 public:
  explicit SgdRule(const SgdStep& s)
      : step_(s), lr_(T(s.lr)), momentum_(T(s.momentum)), gain_(T(1 - s.dampening)), decay_(T(s.weight_decay)) {}

  TALLY_HOST_DEVICE void operator()(Index i) const {
    T& parameter = static_cast<T*>(step_.parameter)[i];
    T direction = static_cast<const T*>(step_.gradient)[i];
    if (decay_ != 0) direction += decay_ * parameter;
    if (step_.velocity) {
      T& velocity = static_cast<T*>(step_.velocity)[i];
      velocity = step_.first ? direction : momentum_ * velocity + gain_ * direction;
      direction = step_.nesterov ? direction + momentum_ * velocity : velocity;
    }
    parameter -= lr_ * direction;
  }

 private:
  SgdStep step_;
  T lr_, momentum_, gain_, decay_;
};

template <class T>
class AdamRule {
 public:
  explicit AdamRule(const AdamStep& s)
      : step_(s),
        rate_(T(s.lr / s.correction1)),
        gain1_(T(1 - s.beta1)),
        beta2_(T(s.beta2)),
        gain2_(T(1 - s.beta2)),
        unbias_(T(1 / std::sqrt(s.correction2))),
        eps_(T(s.eps)),
        decay_(T(s.weight_decay)),
        shrink_(T(s.shrink)) {}

  TALLY_HOST_DEVICE void operator()(Index i) const {
    T& parameter = static_cast<T*>(step_.parameter)[i];
    T& average = static_cast<T*>(step_.average)[i];
    T& square_average = static_cast<T*>(step_.square_average)[i];
    T gradient = static_cast<const T*>(step_.gradient)[i];
    if (decay_ != 0) gradient += decay_ * parameter;
    average += gain1_ * (gradient - average);
    square_average = beta2_ * square_average + gain2_ * gradient * gradient;
    parameter = shrink_ * parameter - rate_ * average / (std::sqrt(square_average) * unbias_ + eps_);
  }

 private:
  AdamStep step_;
  T rate_, gain1_, beta2_, gain2_, unbias_, eps_, decay_, shrink_;
};

}  // namespace tally::kernels
