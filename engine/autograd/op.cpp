#include "tally/engine/autograd/op.h"

#include "tally/engine/autograd/saved.h"

namespace tally::detail {

[[gnu::flatten]] Op::Op(const char* name, std::initializer_list<const Tensor*> inputs) : observed_(name), name_(name) {
  for (std::size_t i = 0; i < inputs.size(); ++i) connect(i, inputs.size(), *inputs.begin()[i]);
}

Op::Op(const char* name, const Tensors& inputs) : observed_(name), name_(name) {
  for (std::size_t i = 0; i < inputs.size(); ++i) connect(i, inputs.size(), inputs[i]);
}

void Op::connect(std::size_t i, std::size_t count, const Tensor& input) {
  if (!input.defined()) return;
  Observer* const watcher = observer();
  if (watcher) watcher->operation_reads(input.ref());
  if (!is_grad_enabled()) return;
  const TensorImpl& source = impl(input);
  if (source.is_stale()) {
    fail(name_,
         "expected a current view, got one (shape {}) whose base has been modified in place since it was taken, so its "
         "history is out of date. Take the view again after the write",
         source.layout.sizes);
  }
  if (!source.edge.node) return;
  if (!recording()) edges_.grow(count);
  edges_[i] = source.edge;
  if (watcher && !source.edge.node->is_leaf()) watcher->history_used(input.ref(), *source.edge.node);
}

[[gnu::flatten]] Saved& Op::keep(int slot, const Tensor& value) {
  if (saved_.empty()) saved_.reserve(2);
  return saved_.emplace_back(slot, impl(value));
}

void Op::save(int slot, const Tensor& value) {
  if (recording() && value.defined()) keep(slot, value).edge = impl(value).edge;
}

void Op::save_output(int slot, const Tensor& output, std::size_t index) {
  if (!recording()) return;
  Saved& kept = keep(slot, output);
  kept.edge.output = index;
  kept.is_own_output = is_floating_point(kept.dtype);
}

void Op::check_writable(const Tensor& target) {
  const TensorImpl& self = impl(target, name_);
  if (self.storage->owner().is_unread) unread_target_ = &self.storage->owner();
  if (self.layout.repeats_elements()) {
    fail(name_, "expected a tensor whose elements are distinct, got an expanded one (shape {}). clone() it first",
         self.layout.sizes);
  }
  if (!is_grad_enabled()) return;
  if (self.view.is_view && (self.view.base_requires_grad || recording())) {
    fail(name_,
         "expected to write to a tensor of its own, got a view (shape {}) with gradients involved. Write to its base "
         "with select_scatter_, slice_scatter_, scatter_ or index_copy_, use the out-of-place form, clone() the view, "
         "or write under NoGrad",
         self.layout.sizes);
  }
  if (self.edge.node && self.edge.node->is_leaf()) {
    fail(name_, "expected to write under NoGrad, got a leaf that requires grad (shape {}) in grad mode",
         self.layout.sizes);
  }
}

void Op::wrote(const Tensor& target) const {
  Storage& storage = *impl(target).storage;
  ++storage.version;
  storage.owner().was_written.store(true, std::memory_order_relaxed);
  Observer* const watcher = observer();
  if (watcher) watcher->operation_writes(storage.owner());
  if (!recording() || !is_floating_point(target.dtype())) return;
  ++storage.recorded_writes;
  if (watcher) watcher->history_rewritten(impl(target));
}

[[gnu::flatten]] void Op::attach(const Ref<Node>& node, std::span<const Tensor> outputs) {
  node->inputs = std::move(edges_);
  node->saved = std::move(saved_);
  node->has_zero_derivative = zero_derivative_;
  node->outputs.grow(outputs.size());
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (!outputs[i].defined()) continue;
    TensorImpl& output = impl(outputs[i]);
    node->outputs[i] = output.signature();
    if (!is_floating_point(output.dtype)) continue;
    const bool retains_grad = output.edge.node && output.edge.node->remove_receiver(output);
    output.edge = {node, i};
    if (retains_grad) node->add_receiver(output);
  }
  if (active_packer) {  // only now do the outputs have their values and their history
    node->may_be_packed = true;
    for (Saved& kept : node->saved) pack(kept, tensor_from(kept, kept.storage, node.get()));
  }
  if (Observer* watcher = observer()) watcher->node_recorded(*node);
}

}  // namespace tally::detail
