#include "tally/engine/autograd/context.h"

#include "tally/engine/autograd/autograd.h"
#include "tally/engine/autograd/backward.h"
#include "tally/engine/autograd/saved.h"
#include "tally/engine/ops/ops.h"

namespace tally::detail {

bool Backward::wants(std::size_t i) const { return pass_.needs_gradient(node_.inputs[i].node.get()); }

void Backward::give(std::size_t i, Tensor gradient) {
  if (gradient.defined() && wants(i)) pass_.add(node_.inputs[i], std::move(gradient));
}

Tensor Backward::accumulator(std::size_t i) { return pass_.accumulator(node_.inputs[i], grad()); }

void Backward::give_product(std::size_t i, const Tensor& left, const Tensor& right) {
  if (wants(i)) pass_.postponed_.add(node_.inputs[i], left, right);
}

Tensor Backward::grad_or_zeros(std::size_t output) {
  const Signature& like = node_.outputs[output];
  return grad(output).defined() ? grad(output) : zeros(like.sizes, {.dtype = like.dtype, .device = like.device});
}

Saved* Backward::current(int slot) const {
  const auto kept = std::ranges::find(saved_, slot, &Saved::slot);
  if (kept == saved_.end()) return nullptr;
  if (kept->storage->version != kept->version) fail_modified_in_place(node_, *kept, pass_.carried_over_);
  return &*kept;
}

[[gnu::flatten]] Tensor Backward::saved(int slot) const {
  const Saved* kept = current(slot);
  return kept ? tensor_from(*kept, kept->storage, is_grad_enabled() ? &node_ : nullptr) : Tensor();
}

[[gnu::flatten]] Tensor Backward::take_saved(int slot) {
  Saved* kept = pass_.retain_graph_ || is_grad_enabled() ? nullptr : current(slot);
  if (!kept) return saved(slot);
  node_.saved_released = true;  // at once, in case the derivative throws
  return tensor_from(*kept, std::move(kept->storage));
}

void Backward::differentiate(const std::function<Tensors(const Tensors&)>& composed, Tensors inputs) {
  // One input may depend on another. A fresh node in front of each keeps the derivatives partial.
  Tensors targets, outputs, seeds;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (wants(i)) targets.push_back(inputs[i] = inputs[i].expand(shape(inputs[i])));
  }
  if (targets.empty()) return;
  const Tensors results = composed(inputs);
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (!grad(i).defined() || !results[i].requires_grad()) continue;
    outputs.push_back(results[i]);
    seeds.push_back(grad(i));
  }
  if (outputs.empty()) return;
  Tensors found = tally::grad(outputs, targets, {.create_graph = true, .grad_outputs = seeds, .allow_unused = true});
  for (std::size_t i = 0, next = 0; i < inputs.size(); ++i) {
    if (wants(i)) give(i, std::move(found[next++]));
  }
}

}  // namespace tally::detail
