#pragma once

#include <functional>

#include "tally/engine/tensor/tensor.h"

namespace tally {

namespace detail {
Tensors run_checkpoint(const std::function<Tensors(const Tensors&)>& function, std::size_t owning_bytes,
                       const Tensors& inputs);
}

// Returns function(inputs), and saves only the inputs: backward runs a copy of the function again, with the same random
// numbers. It must then compute the same, and what it captures by reference must still exist.
template <class F>
Tensors checkpoint(F function, const Tensors& inputs) {
  return detail::run_checkpoint(std::move(function), std::is_trivially_destructible_v<F> ? 0 : sizeof(F), inputs);
}

// The same for a layer, or any function from one tensor to one tensor.
template <class F, std::same_as<Tensor> T>
Tensor checkpoint(F function, const T& input) {
  return checkpoint([f = std::move(function)](const Tensors& in) mutable { return Tensors{f(in[0])}; }, {input})[0];
}

}  // namespace tally
