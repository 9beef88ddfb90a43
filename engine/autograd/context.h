// What a derivative sees while its node runs: the gradients that came in, what was saved, and where to give results.
#pragma once

#include <functional>

#include "tally/engine/autograd/node.h"

namespace tally::detail {

class Pass;

class Backward {
 public:
  // `saved` is the node's own list, or an unpacked copy.
  Backward(Pass& pass, Node& node, SmallArray<Tensor, 1>& grads, Vector<Saved>& saved)
      : pass_(pass), node_(node), grads_(grads), saved_(saved) {}

  // The gradient of an output. Where there are several, some may be undefined, which stands for zero.
  Tensor& grad(std::size_t output = 0) { return grads_[output]; }
  Tensor grad_or_zeros(std::size_t output);
  // Moves it out, so that its buffer can be reused.
  Tensor take_grad() { return std::move(grads_[0]); }
  // Undefined if nothing was saved in that slot.
  Tensor saved(int slot) const;
  // The same, for a slot's last reading. Unless the graph is retained the node lets go, so the buffer can be reused.
  Tensor take_saved(int slot);

  const Node& node() const { return node_; }
  const Signature& input(std::size_t i) const { return node_.inputs[i].node->outputs[node_.inputs[i].output]; }
  bool wants(std::size_t i) const;
  // Adds to an input's gradient, first summing over what was broadcast and converting to its type and device.
  void give(std::size_t i, Tensor gradient);
  // The gradient that an input has so far, if a kernel may add grad() to it in place; otherwise undefined.
  Tensor accumulator(std::size_t i);
  // Gives left^T right, which may be multiplied out later: see postponed.h.
  void give_product(std::size_t i, const Tensor& left, const Tensor& right);

  // For a fused kernel's derivative when a higher order is wanted: differentiates `composed` instead, which computes
  // the same outputs from `inputs` in plain operations.
  void differentiate(const std::function<Tensors(const Tensors&)>& composed, Tensors inputs);

 private:
  // Null if nothing was saved in that slot. Throws if it has been written to since.
  Saved* current(int slot) const;

  Pass& pass_;
  Node& node_;
  SmallArray<Tensor, 1>& grads_;
  Vector<Saved>& saved_;
};

}  // namespace tally::detail
