#pragma once

#include "tally/engine/tensor/tensor.h"

namespace tally::nn {

struct ClipGradNormOptions {
  double norm_type = 2;  // infinity for the largest magnitude
  bool error_if_nonfinite = false;
};

// Scales the gradients in place so that their norm, as one vector, is at most `max_norm`. Returns the norm before.
Tensor clip_grad_norm_(const Tensors& parameters, double max_norm, const ClipGradNormOptions& options = {});

}  // namespace tally::nn
