// Layer normalisation: a team for each row, and a fold down each column for the weight's gradient.
#pragma once

#include "tally/kernels/cuda/cuda_backend.h"
#include "tally/kernels/cuda/fold.h"
#include "tally/kernels/layer_norm.h"

namespace tally::kernels::cuda {

template <class T>
struct NormWeightRule {
  using Value = double;
  DifferentiateRow<T> rows;

  TALLY_HOST_DEVICE Value none() const { return 0; }
  TALLY_HOST_DEVICE Value load(Index, Index row, Index at) const { return rows.weight_term(row, at); }
  TALLY_HOST_DEVICE Value merge(Value a, Value b) const { return a + b; }
  TALLY_HOST_DEVICE void store(Index column, Value total) const { static_cast<T*>(rows.b.dweight)[column] = T(total); }
};

void CudaBackend::layer_norm(Scratch&, const LayerNorm& n, void* y, const void* bias) {
  dispatch_real(n.dtype, [&]<class T>(T) {
    launch_lines(stream_, {n.rows, n.width, 1}, NormaliseRow<T>{n, static_cast<T*>(y), static_cast<const T*>(bias)});
  });
}

void CudaBackend::layer_norm_backward(Scratch& scratch, const LayerNorm& n, const LayerNormBackward& b) {
  dispatch_real(n.dtype, [&]<class T>(T) {
    if (b.dweight) fold(stream_, scratch, {1, n.rows, n.width}, NormWeightRule<T>{{n, b}});
    if (b.dx) launch_lines(stream_, {n.rows, n.width, 1}, DifferentiateRow<T>{n, b});
  });
}

}  // namespace tally::kernels::cuda
