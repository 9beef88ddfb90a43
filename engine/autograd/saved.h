// A value that is kept for backward, as it is or packed.
#pragma once

#include "tally/engine/autograd/saved_hooks.h"
#include "tally/engine/tensor/impl.h"

namespace tally::detail {

extern constinit thread_local const Packer* active_packer;

inline Saved::Saved(int place, const TensorImpl& value)
    : slot(place), storage(value.storage), layout(value.layout), dtype(value.dtype), version(value.storage->version) {}

// A new tensor object on `storage`, the value's memory. It has its history too if `owner`, the node that saved it, is
// given.
inline Tensor tensor_from(const Saved& kept, Ref<Storage> storage, Node* owner = nullptr) {
  auto value = make<TensorImpl>(std::move(storage), kept.layout, kept.dtype);
  value->view = {.is_view = true, .base_requires_grad = true, .recorded_writes = value->storage->recorded_writes};
  if (owner) value->edge = kept.is_own_output ? Edge{Ref<Node>(owner), kept.edge.output} : kept.edge;
  return Access::wrap(std::move(value));
}

// Lets the active packer, if any, replace the storage. `value` is the same as a tensor.
void pack(Saved& kept, const Tensor& value);
// A copy that has a storage.
Saved unpacked(Saved kept, Pass& pass);

}  // namespace tally::detail
