// How an operation is written: check, compute, save the least that the wanted gradients need, and give the derivative.
//
//   Op op("exp", {&x});
//   Tensor y = ...;
//   op.save_output(0, y);
//   return op.finish(y, [](Backward& pass) { pass.give(0, pass.grad() * pass.saved(0)); });
//
// A derivative captures plain data only, never a Tensor, and is written in differentiable operations.
#pragma once

#include <initializer_list>
#include <span>

#include "tally/engine/autograd/context.h"
#include "tally/engine/autograd/grad_mode.h"
#include "tally/engine/tensor/impl.h"

namespace tally::detail {

template <class Derivative>
class DerivativeNode final : public Node {
 public:
  DerivativeNode(const char* operation, Derivative derivative) : Node(operation), derivative_(std::move(derivative)) {}
  void backward(Backward& pass) override { derivative_(pass); }

 private:
  Derivative derivative_;
};

// One operation, from its inputs to its node.
class Op {
 public:
  // Inputs may be undefined. The op is recorded if grad mode is on and any of them requires grad.
  Op(const char* name, std::initializer_list<const Tensor*> inputs);
  Op(const char* name, const Tensors& inputs);
  Op(const Op&) = delete;
  Op& operator=(const Op&) = delete;
  ~Op() {
    if (unread_target_) unread_target_->is_unread = true;
  }

  const char* name() const { return name_; }
  bool recording() const { return edges_.size() > 0; }
  bool wants(std::size_t input) const { return recording() && edges_[input].node; }

  // These do nothing unless the op is recorded.
  void save(int slot, const Tensor& value);
  void save_output(int slot, const Tensor& output, std::size_t index = 0);

  // Declares the derivative zero for every input that is wanted.
  void set_zero_derivative() { zero_derivative_ = true; }

  // An in-place op calls the first before it writes to `target`, and the second after.
  void check_writable(const Tensor& target);
  void wrote(const Tensor& target) const;

  template <class Derivative>
  Tensor finish(Tensor output, Derivative derivative) {
    finish_all({&output, 1}, std::move(derivative));
    return output;
  }
  template <class Derivative>
  void finish_all(std::span<const Tensor> outputs, Derivative derivative) {
    if (const Ref<Node> node = node_for(std::move(derivative))) attach(node, outputs);
  }
  // Null unless the op is recorded. An in-place op makes its node first: to run out of memory after the write would
  // leave new values with the old history.
  template <class Derivative>
  Ref<Node> node_for(Derivative derivative) const {
    if (!recording()) return nullptr;
    return make<DerivativeNode<Derivative>>(name_, std::move(derivative));
  }
  // Makes `node` the history of each floating-point output.
  void attach(const Ref<Node>& node, std::span<const Tensor> outputs);

 private:
  void connect(std::size_t i, std::size_t count, const Tensor& input);
  Saved& keep(int slot, const Tensor& value);

  ObservedOperation observed_;
  const char* name_;
  SmallArray<Edge, 2> edges_;
  Vector<Saved> saved_;
  const Storage* unread_target_ = nullptr;  // reading it in order to write to it is no use of it
  bool zero_derivative_ = false;
};

}  // namespace tally::detail
