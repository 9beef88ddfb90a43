// Checks of an operation's arguments. They pass over undefined tensors after the first.
#pragma once

#include "tally/engine/tensor/tensor.h"

namespace tally::detail {

void check_floating(const char* operation, const Tensor& tensor);
void check_same_device(const char* operation, const Tensor& a, const Tensor& b);
void check_alike(const char* operation, const Tensor& first, std::initializer_list<const Tensor*> others);
void check_sizes(const char* operation, const char* what, const Tensor& tensor, const Dims& expected);

}  // namespace tally::detail
