// The graph. Strong edges run tensor -> node -> older node, and node -> storage. A node never owns a tensor object,
// so no built-in operation can close a cycle.
#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>

#include "tally/engine/autograd/saved_hooks.h"
#include "tally/engine/core/small_array.h"
#include "tally/engine/tensor/layout.h"
#include "tally/engine/tensor/storage.h"
#include "tally/engine/tensor/tensor.h"

namespace tally::detail {

class Backward;
class Node;

// Where a gradient goes: one output of a node. No node means that none is wanted.
struct Edge {
  Ref<Node> node;
  std::size_t output = 0;
};

// What a gradient for some output must look like.
struct Signature {
  Dims sizes;
  DType dtype = DType::f32;
  Device device;
};

// A value that a node keeps for backward: all that makes a tensor, without the tensor object.
struct Saved {
  Saved() = default;
  Saved(int place, const TensorImpl& value);  // with no edge

  int slot = 0;
  Ref<Storage> storage;
  Layout layout;
  DType dtype = DType::f32;
  std::uint32_t version = 0;
  Edge edge;                   // of an input
  bool is_own_output = false;  // then edge.output alone is set, since an edge would be a cycle
  Ref<Packed> packed = {};     // in place of the storage

  const Handle& memory() const { return packed ? static_cast<const Handle&>(packed) : storage; }
};

// Who listens to the gradients that arrive at a node.
struct Listeners {
  // Adds a gradient, undefined for zero, to the .grad() of each tensor that receives from that output.
  void deliver(std::size_t output, Tensor& gradient);

  HookList hooks;
  Vector<TensorImpl*> receivers;  // weak: the leaf, or tensors that retain their gradient
  SpinLock receivers_lock;
  std::mutex grad_lock;  // guards the receivers' `grad`
};

// One recorded operation or, with no inputs, a leaf. A node is always younger than its inputs, so falling serial
// numbers are a topological order.
class Node : public Object {
 public:
  explicit Node(const char* operation) : Object(detail::EngineKind{ObjectKind::node}), name(operation) {}
  ~Node() override;

  // Hands each wanted input its gradient.
  virtual void backward(Backward& /*pass*/) {}

  bool is_leaf() const { return inputs.size() == 0; }
  Listeners* listeners() const { return listeners_.load(std::memory_order_acquire); }
  Listeners& ensure_listeners();
  void add_receiver(TensorImpl& tensor);
  bool remove_receiver(TensorImpl& tensor);

  void list_edges(EdgeVisitor& visit) const override;
  std::string describe() const override;

  const char* name;
  SmallArray<Edge, 2> inputs;
  SmallArray<Signature, 1> outputs;
  Vector<Saved> saved;
  bool saved_released = false;
  bool may_be_packed = false;
  bool has_zero_derivative = false;       // so it has no use for a gradient
  bool is_users = false;                  // its derivative is a Function's
  std::atomic<std::uint64_t> ran_at = 0;  // the newest serial number when a backward first ran it

 private:
  std::atomic<Listeners*> listeners_ = nullptr;
};

}  // namespace tally::detail
