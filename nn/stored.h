// Plain numbers as entries of a StateDict, so that optimizers and schedules go into the same files as weights.
#pragma once

#include <cstdint>
#include <limits>
#include <string>

#include "tally/nn/module.h"

namespace tally::detail {

Tensor stored_number(double value);
Tensor stored_count(std::int64_t value);

// Both states must have the same names, and `given` a tensor under each.
void check_same_names(const std::string& owner, const nn::StateDict& own, const nn::StateDict& given);

// Each must be a scalar within its range.
double load_number(const nn::StateDict& state, const std::string& name,
                   double below = std::numeric_limits<double>::infinity(), double least = 0);
std::int64_t load_count(const nn::StateDict& state, const std::string& name);

}  // namespace tally::detail
