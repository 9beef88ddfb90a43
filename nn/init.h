// Fills a tensor in place, as torch.nn.init does. None of these is recorded, and each returns its tensor.
#pragma once

#include <cstdint>

#include "tally/engine/tensor/tensor.h"

namespace tally::nn::init {

Tensor constant_(const Tensor& tensor, double value);
Tensor zeros_(const Tensor& tensor);
Tensor ones_(const Tensor& tensor);
Tensor uniform_(const Tensor& tensor, double low = 0, double high = 1);
Tensor normal_(const Tensor& tensor, double mean = 0, double std = 1);

enum class Nonlinearity : std::uint8_t { linear, sigmoid, tanh, relu, leaky_relu };

// How much wider weights must be to make up for what the nonlinearity takes from the signal.
double calculate_gain(Nonlinearity nonlinearity, double negative_slope = 0.01);

// The rest take a weight [out, in, kernel...], and scale it by how many terms meet in one output or one input.

Tensor xavier_uniform_(const Tensor& weight, double gain = 1);
Tensor xavier_normal_(const Tensor& weight, double gain = 1);

enum class FanMode : std::uint8_t { fan_in, fan_out };

struct KaimingOptions {
  double a = 0;  // the negative slope, for leaky_relu
  FanMode mode = FanMode::fan_in;
  Nonlinearity nonlinearity = Nonlinearity::leaky_relu;
};

Tensor kaiming_uniform_(const Tensor& weight, const KaimingOptions& options = {});
Tensor kaiming_normal_(const Tensor& weight, const KaimingOptions& options = {});

}  // namespace tally::nn::init
