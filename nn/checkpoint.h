#pragma once

#include <functional>
#include <memory>

#include "tally/engine/tensor/tensor.h"

namespace tally {
namespace detail {

// Checkpoints that this thread makes until the end of the scope keep `owner` alive, since they may capture a pointer
// into it.
class KeptForCheckpoints {
 public:
  explicit KeptForCheckpoints(std::shared_ptr<void> kept);
  KeptForCheckpoints(const KeptForCheckpoints&) = delete;
  KeptForCheckpoints& operator=(const KeptForCheckpoints&) = delete;
  ~KeptForCheckpoints();

  const std::shared_ptr<void> owner;

 private:
  const KeptForCheckpoints* outer_;
};

}  // namespace detail

// Returns function(inputs), and saves only the inputs: backward runs a copy of the function again, with the same random
// numbers. It must then compute the same, and what it captures by reference must still exist.
Tensors checkpoint(const std::function<Tensors(const Tensors&)>& function, const Tensors& inputs);

// The same for a layer, or any function from one tensor to one tensor.
template <class F, std::same_as<Tensor> T>
Tensor checkpoint(F function, const T& input) {
  return checkpoint([f = std::move(function)](const Tensors& in) mutable { return Tensors{f(in[0])}; }, {input})[0];
}

}  // namespace tally
