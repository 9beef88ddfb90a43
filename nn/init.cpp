#include "tally/nn/init.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "tally/engine/autograd/grad_mode.h"
#include "tally/engine/tensor/checks.h"
#include "tally/engine/tensor/impl.h"

namespace tally::nn::init {
namespace {

double fan(const char* name, const Tensor& weight, FanMode mode) {
  detail::check_floating(name, weight);
  if (weight.dim() < 2) detail::fail(name, "expected a weight of 2 or more dimensions, got shape {}", weight.sizes());
  const std::int64_t terms = weight.size(mode == FanMode::fan_in ? 1 : 0) * detail::product(weight.sizes(), 2);
  return static_cast<double>(std::max<std::int64_t>(terms, 1));  // an empty weight has nothing to scale
}

double xavier_deviation(const char* name, const Tensor& weight, double gain) {
  if (!(gain >= 0)) detail::fail(name, "expected a gain of 0 or more, got {}", gain);
  return gain * std::sqrt(2 / (fan(name, weight, FanMode::fan_in) + fan(name, weight, FanMode::fan_out)));
}

double kaiming_deviation(const char* name, const Tensor& weight, const KaimingOptions& options) {
  return calculate_gain(options.nonlinearity, options.a) / std::sqrt(fan(name, weight, options.mode));
}

Tensor uniform_with_deviation(const Tensor& weight, double deviation) {
  return uniform_(weight, -std::numbers::sqrt3 * deviation, std::numbers::sqrt3 * deviation);
}

}  // namespace

Tensor constant_(const Tensor& tensor, double value) {
  const NoGrad no_grad;
  return tensor.fill_(value);
}

Tensor zeros_(const Tensor& tensor) { return constant_(tensor, 0); }
Tensor ones_(const Tensor& tensor) { return constant_(tensor, 1); }

Tensor uniform_(const Tensor& tensor, double low, double high) {
  const NoGrad no_grad;
  return tensor.uniform_(low, high);
}

Tensor normal_(const Tensor& tensor, double mean, double std) {
  const NoGrad no_grad;
  return tensor.normal_(mean, std);
}

double calculate_gain(Nonlinearity nonlinearity, double negative_slope) {
  switch (nonlinearity) {
    case Nonlinearity::tanh: return 5.0 / 3;
    case Nonlinearity::relu: return std::numbers::sqrt2;
    case Nonlinearity::leaky_relu: return std::sqrt(2 / (1 + negative_slope * negative_slope));
    default: return 1;
  }
}

Tensor xavier_uniform_(const Tensor& weight, double gain) {
  return uniform_with_deviation(weight, xavier_deviation("xavier_uniform_", weight, gain));
}

Tensor xavier_normal_(const Tensor& weight, double gain) {
  return normal_(weight, 0, xavier_deviation("xavier_normal_", weight, gain));
}

Tensor kaiming_uniform_(const Tensor& weight, const KaimingOptions& options) {
  return uniform_with_deviation(weight, kaiming_deviation("kaiming_uniform_", weight, options));
}

Tensor kaiming_normal_(const Tensor& weight, const KaimingOptions& options) {
  return normal_(weight, 0, kaiming_deviation("kaiming_normal_", weight, options));
}

}  // namespace tally::nn::init
