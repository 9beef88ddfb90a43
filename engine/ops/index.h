// Reading by index, and its reverse. Embeddings, losses, top-k and pooling's gradient are all made of these two.
#pragma once

#include <array>
#include <optional>

#include "tally/engine/autograd/op.h"

namespace tally::detail {

// `count` places along the axis of a table, for each outer and inner position.
struct Lookup {
  kernels::Axis axis;
  Index count;
  std::array<Index, 3> index_strides;
  std::optional<Index> ignored = {};

  // An index for each element of the result.
  static Lookup each(kernels::Axis axis, Index count) { return {axis, count, {count * axis.inner, axis.inner, 1}}; }
  // One list of indices for all outer and inner positions.
  static Lookup rows(kernels::Axis axis, Index count) { return {axis, count, {0, 1, 0}}; }
};

// The elements of `table` that `index` names, in the shape `sizes`. `weights` are dense constants of the
// table's type, one for each of the `count` places.
Tensor gather(const char* operation, const Tensor& table, const Tensor& index, const Lookup& lookup, const Dims& sizes,
              const Tensor& weights = {});
// The derivative of a gather that saved its index in slot 0, and any weights in slot 1: adds each gradient back where
// its element came from.
void gather_backward(Backward& pass, const Lookup& lookup);
// Writes `values` where a gather would read them. Outside `dim`, values that are smaller than the target go to its
// corner.
const Tensor& put(const char* name, const Tensor& target, int dim, Tensor index, const Lookup& lookup, Tensor values);

// Indices are i64, on the table's device.
void check_index(const char* operation, const Tensor& table, const Tensor& index);

}  // namespace tally::detail
