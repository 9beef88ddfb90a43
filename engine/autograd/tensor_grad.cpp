// A tensor's own side of autograd: whether it requires grad, its .grad(), its hooks.
#include "tally/engine/autograd/grad_mode.h"
#include "tally/engine/ops/ops.h"
#include "tally/engine/tensor/checks.h"
#include "tally/engine/tensor/impl.h"

namespace tally {
namespace detail {
namespace {

// Threads may share a parameter. A tensor with no listeners receives no gradients, and needs no lock.
std::unique_lock<std::mutex> lock_grad(const TensorImpl& tensor) {
  Listeners* listeners = tensor.edge.node ? tensor.edge.node->listeners() : nullptr;
  return listeners ? std::unique_lock(listeners->grad_lock) : std::unique_lock<std::mutex>();
}

const Edge& required_edge(const char* operation, const Tensor& tensor) {
  const Edge& edge = impl(tensor, operation).edge;
  if (!edge.node) fail(operation, "expected a tensor that requires grad, got one that does not");
  return edge;
}

// The same memory and history in a new tensor object.
Tensor alias_with_history(const Tensor& tensor) {
  Tensor result = alias(tensor);
  if (is_grad_enabled()) impl(result).edge = impl(tensor).edge;
  return result;
}

void accumulate(const Tensor& receiver, const Tensor& gradient) {
  TensorImpl& self = impl(receiver);
  Tensor replaced;  // dies outside the lock, since its history may own anything
  const auto guard = lock_grad(self);
  if (!self.grad.defined()) {
    // Always a tensor object of its own, so that it cannot be the receiver itself.
    self.exchange_grad(!gradient.defined()     ? zeros_like(receiver)
                       : is_reusable(gradient) ? alias_with_history(gradient)
                                               : gradient.clone());
  } else if (!gradient.defined()) {
    return;
  } else if (is_grad_enabled() || self.grad.requires_grad() || !self.grad.is_contiguous()) {
    replaced = self.exchange_grad(self.grad + gradient);
  } else {
    self.grad.add_(gradient);
    ++self.training.gradients_summed;
  }
}

}  // namespace

void Listeners::deliver(std::size_t output, Tensor& gradient) {
  SmallArray<Tensor, 1> alive;
  {
    const std::lock_guard guard(receivers_lock);
    alive.grow(receivers.size());
    for (std::size_t i = 0; i < receivers.size(); ++i) {
      if (receivers[i]->edge.output == output && Registry::try_share(*receivers[i]))
        alive[i] = Access::wrap(Ref<TensorImpl>::adopt(receivers[i]));
    }
  }
  for (const Tensor& receiver : alive) {
    if (!receiver.defined()) continue;
    // A second handle stops a retaining tensor from taking the buffer, which has further to go.
    const Tensor still_needed = receiver.is_leaf() ? Tensor() : gradient;
    accumulate(receiver, gradient);
  }
}

}  // namespace detail

using detail::fail;
using detail::impl;

bool Tensor::requires_grad() const { return static_cast<bool>(impl(*this, "requires_grad").edge.node); }

bool Tensor::is_leaf() const {
  const detail::Edge& edge = impl(*this, "is_leaf").edge;
  return !edge.node || edge.node->is_leaf();
}

std::string Tensor::grad_fn_name() const { return is_leaf() ? "" : impl(*this).edge.node->name; }

Tensor Tensor::requires_grad_(bool wanted) const {
  detail::TensorImpl& self = impl(*this, "requires_grad_");
  if (wanted == requires_grad()) return *this;
  if (wanted) {
    detail::check_floating("requires_grad_", *this);
    Ref<detail::Node> leaf = self.frozen ? std::move(self.frozen) : make<detail::Node>("leaf");
    leaf->outputs = detail::SmallArray<detail::Signature, 1>(1);
    leaf->outputs[0] = self.signature();
    leaf->add_receiver(self);
    self.edge = {std::move(leaf), 0};
    self.view = {};            // its history starts here, so its base's no longer matters
    self.is_parameter = true;  // also once it is frozen
  } else {
    if (!is_leaf()) fail("requires_grad_", "expected a leaf, got the result of {}. Use detach()", grad_fn_name());
    self.edge.node->remove_receiver(self);
    self.frozen = std::exchange(self.edge, {}).node;
  }
  return *this;
}

Tensor Tensor::grad() const {
  const detail::TensorImpl& self = impl(*this, "grad");
  const auto guard = detail::lock_grad(self);
  return self.grad;
}

void Tensor::set_grad(const Tensor& gradient) const {
  detail::TensorImpl& self = impl(*this, "set_grad");
  Tensor fresh;
  if (gradient.defined()) {
    detail::check_alike("set_grad", *this, {&gradient});
    detail::check_sizes("set_grad", "a gradient", gradient, self.layout.sizes);
    fresh = detail::alias_with_history(gradient);
  }
  const auto guard = detail::lock_grad(self);
  fresh = self.exchange_grad(std::move(fresh));
}

void Tensor::retain_grad() const { detail::required_edge("retain_grad", *this).node->add_receiver(impl(*this)); }

HookHandle Tensor::add_hook(Ref<detail::Hook> hook) const {
  const detail::Edge& edge = detail::required_edge("register_hook", *this);
  return edge.node->ensure_listeners().hooks.add(std::move(hook), edge.output);
}

}  // namespace tally
