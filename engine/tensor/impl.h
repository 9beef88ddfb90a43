// What lies behind a Tensor handle, and the unrecorded primitives that operations are made of.
#pragma once

#include <optional>

#include "tally/engine/autograd/node.h"
#include "tally/engine/core/fail.h"
#include "tally/engine/tensor/layout.h"
#include "tally/engine/tensor/storage.h"
#include "tally/engine/tensor/tensor.h"

namespace tally::detail {

// A view holds the storage and never its base tensor, so it remembers the two things that it needs to know of it.
struct ViewOrigin {
  bool is_view = false;  // in place of an optional, whose four more bytes would make every operation slower
  bool base_requires_grad = false;
  std::uint32_t recorded_writes = 0;  // the storage's, when the first view of this line was taken
};

// What tells will_it_fit when a parameter has been updated.
struct TrainingNotes {
  mutable std::atomic<bool> was_stepped = false;    // by a built-in optimizer
  std::atomic<std::uint8_t> optimizers = 0;         // that are alive and have it
  std::atomic<std::uint16_t> gradients_summed = 0;  // in its .grad() since that was last dropped; it may wrap
};

struct TensorImpl final : Object {
  TensorImpl(Ref<Storage> memory, const Layout& where, DType type)
      : Object(detail::EngineKind{ObjectKind::tensor}), storage(std::move(memory)), layout(where), dtype(type) {}
  ~TensorImpl() override {
    if (edge.node) edge.node->remove_receiver(*this);
    if (grad.defined()) exchange_grad({});
  }

  Tensor exchange_grad(Tensor fresh) noexcept;

  Device device() const { return storage->device(); }
  Signature signature() const { return {layout.sizes, dtype, device()}; }
  void* data() const {
    if (storage->owner().is_unread.load(std::memory_order_relaxed)) [[unlikely]]
      storage->owner().is_unread = false;
    return storage->data() + (storage->data() ? layout.offset * element_size(dtype) : 0);
  }
  bool is_stale() const { return view.is_view && view.recorded_writes != storage->recorded_writes; }

  void list_edges(EdgeVisitor& visit) const override;
  std::string describe() const override;

  Ref<Storage> storage;
  Layout layout;
  DType dtype;
  // For the breakdown, which any thread may take at any time, and so cannot read `edge` or `grad`.
  std::atomic<bool> is_parameter = false, is_gradient = false;
  TrainingNotes training;
  ViewOrigin view;
  Edge edge;  // its history; a tensor requires grad exactly if it has a node
  Tensor grad;
  Ref<Node> frozen;  // its leaf node while it does not require grad: graphs and hooks still know it by that
};

struct Access {
  using Number = Operand::Number;
  static Tensor wrap(Ref<TensorImpl> impl) {
    Tensor tensor;
    tensor.impl_ = std::move(impl);
    return tensor;
  }
  static Tensor& tensor(Operand& operand) { return operand.tensor_; }
  static const Tensor& tensor(const Operand& operand) { return operand.tensor_; }
  static Number& number(Operand& operand) { return operand.number_; }
  static const Number& number(const Operand& operand) { return operand.number_; }
};

inline TensorImpl& impl(const Tensor& tensor, const char* operation = "Tensor") {
  if (!tensor.defined()) fail(operation, "expected a tensor, got an undefined one");
  return static_cast<TensorImpl&>(*tensor.ref().object());
}

inline const Dims& shape(const Tensor& tensor) { return impl(tensor).layout.sizes; }
// Null for an undefined tensor, which is how kernels are told of an absent argument.
inline void* address(const Tensor& tensor) { return tensor.defined() ? impl(tensor).data() : nullptr; }

Tensor allocate(const char* operation, const Dims& sizes, DType dtype, Device device);
inline Tensor allocate(const char* operation, const Dims& sizes, const Tensor& like) {
  return allocate(operation, sizes, impl(like).dtype, impl(like).device());
}

// A new tensor object on the same memory, with no history.
Tensor alias(const Tensor& tensor, const Layout& layout);
inline Tensor alias(const Tensor& tensor) { return alias(tensor, impl(tensor).layout); }
// The same, marked as a view.
Tensor view_of(const Tensor& base, const Layout& layout);
// For an operation that ends with a view of its own temporary. Nobody else has that base, so the result is no view.
inline Tensor unviewed(Tensor result) {
  impl(result).view = {};
  return result;
}

// Whether nobody else can see this tensor's memory, and it fills that memory densely: then it may be overwritten.
bool is_reusable(const Tensor& tensor);

// Copies elements across layouts, types and devices, broadcasting the source. The two must not overlap.
void copy_elements(const char* operation, const Tensor& to, const Tensor& from);
// A dense copy with no history.
Tensor copy_of(const char* operation, const Tensor& tensor, DType dtype, Device device);
// The tensor itself if it is dense or undefined, or else such a copy.
Tensor dense(const char* operation, const Tensor& tensor);

// Points a leaf at other elements, keeping its identity and its hooks.
void replace_elements(const Tensor& leaf, const Tensor& elements);
// That takes this lock, and so must whoever reads the storage of another thread's tensor.
extern SpinLock elements_lock;

}  // namespace tally::detail
