// The scheduler: run the youngest node that has a gradient waiting, until none is left.
#include "tally/engine/autograd/backward.h"

#include <algorithm>

#include "tally/engine/autograd/autograd.h"
#include "tally/engine/autograd/context.h"
#include "tally/engine/autograd/saved.h"
#include "tally/engine/ops/accumulate.h"
#include "tally/engine/ops/ops.h"
#include "tally/engine/tensor/checks.h"
#include "tally/engine/tensor/impl.h"

namespace tally {
namespace detail {

const Edge& Pass::edge_of(const Tensor& tensor, const char* role) const {
  const TensorImpl& self = impl(tensor, name_);
  if (self.is_stale())
    fail(name_, "expected a current {}, got a view whose base has since been modified in place", role);
  if (!self.edge.node) {
    fail(name_, "expected an {} that requires grad, got one with no history (shape {})", role, self.layout.sizes);
  }
  return self.edge;
}

void Pass::set_targets(const Tensors& outputs, const Tensors& targets) {
  std::uint64_t oldest = started_at_;
  for (std::size_t i = 0; i < targets.size(); ++i) {
    const Edge& edge = edge_of(targets[i], "input");
    targets_.insert({edge.node.get(), {edge.output, i}});
    needed_.insert(edge.node.get());
    oldest = std::min(oldest, edge.node->serial());
  }
  results_.resize(targets.size());

  // Nothing older than the oldest target can lead to one.
  std::vector<const Node*> found;
  std::unordered_set<const Node*> seen;
  const auto discover = [&](const Node* node) {
    if (node && node->serial() > oldest && seen.insert(node).second) found.push_back(node);
  };
  for (const Tensor& output : outputs) discover(edge_of(output, "output").node.get());
  for (std::size_t next = 0; next < found.size();) {
    for (const Edge& input : found[next++]->inputs) discover(input.node.get());
  }
  std::sort(found.begin(), found.end(), [](const Node* a, const Node* b) { return a->serial() < b->serial(); });
  for (const Node* node : found) {
    for (const Edge& input : node->inputs) {
      if (is_needed(input.node.get())) needed_.insert(node);
    }
  }
}

void Pass::seed(const Tensor& output, Tensor gradient) {
  const Edge& edge = edge_of(output, "output");
  impl(output).storage->owner().is_unread = false;  // this is a use of it, though no kernel reads it
  if (!gradient.defined()) {
    if (output.numel() != 1) {
      fail(name_, "expected an output of one element, or a seed gradient, got shape {} and none", shape(output));
    }
    gradient = ones_like(output);
  }
  check_sizes(name_, "a seed gradient", gradient, shape(output));
  check_same_device(name_, output, gradient);
  if (is_needed(edge.node.get())) add(edge, std::move(gradient));
}

Tensor& Pass::waiting_at(const Edge& edge) {
  const std::uint64_t serial = edge.node->serial();
  auto place = frontier_.lower_bound(serial);
  if (place == frontier_.end() || place->first != serial) {
    if (spare_) spare_.key() = serial;
    place = spare_ ? frontier_.insert(place, std::move(spare_)) : frontier_.try_emplace(place, serial);
    place->second.node = edge.node;
    place->second.grads.grow(edge.node->outputs.size());
  }
  return place->second.grads[edge.output];
}

// A leaf may have been converted since the forward, and then its gradient is no longer like what the derivatives give.
Tensor Pass::accumulator(const Edge& edge, const Tensor& like) {
  const Tensor& total = waiting_at(edge);
  if (is_grad_enabled() || !total.defined() || !is_reusable(total)) return {};
  return total.dtype() == like.dtype() && total.device() == like.device() ? total : Tensor();
}

[[gnu::flatten]] void Pass::add(const Edge& edge, Tensor&& gradient) {
  const Signature& wanted = edge.node->outputs[edge.output];
  if (shape(gradient) != wanted.sizes) gradient = sum_to(std::move(gradient), wanted.sizes);
  if (impl(gradient).dtype != wanted.dtype || impl(gradient).device() != wanted.device) {
    gradient = gradient.to(wanted.device, wanted.dtype);
  }
  Tensor& total = waiting_at(edge);
  total = total.defined() ? std::move(total) + std::move(gradient) : std::move(gradient);
}

// Shows a complete gradient to the hooks, then to whoever asked for it.
void Pass::notify(Node& node, std::size_t output, Tensor& gradient) {
  Listeners* listeners = node.listeners();
  if (listeners && gradient.defined()) {
    for (const Ref<Hook>& hook : listeners->hooks.on(output)) {
      if (!is_reusable(gradient)) gradient = gradient.clone();  // it may write to it, and others may share it
      Tensor replacement = hook->call({}, gradient);
      if (!replacement.defined()) continue;
      check_alike("hook", gradient, {&replacement});
      check_sizes("hook", "a gradient", replacement, shape(gradient));
      gradient = std::move(replacement);
    }
  }
  if (listeners && targets_.empty()) listeners->deliver(output, gradient);
  for (auto [target, end] = targets_.equal_range(&node); target != end; ++target) {
    const auto [wanted_output, place] = target->second;
    if (wanted_output != output) continue;
    const Signature& like = node.outputs[output];
    results_[place] = gradient.defined() ? gradient : zeros(like.sizes, {.dtype = like.dtype, .device = like.device});
  }
}

[[gnu::flatten]] void Pass::run_node(Node& node, SmallArray<Tensor, 1>& grads) {
  bool onward = false;
  for (const Edge& input : node.inputs) {
    if (!is_needed(input.node.get())) continue;
    onward = true;
    waiting_at(input);  // it is reached even if its gradient turns out to be zero
    carried_over_.note(node, input);
  }
  if (!onward) return;

  if (std::any_of(grads.begin(), grads.end(), [](const Tensor& gradient) { return gradient.defined(); })) {
    if (node.saved_released) fail_second_backward(name_, node, carried_over_);
    const auto run_derivative = [&](Vector<Saved>& saved) {
      const ObservedOperation observed(node.name, &node);
      Backward context(*this, node, grads, saved);
      node.backward(context);
    };
    if (node.may_be_packed) [[unlikely]] {
      Vector<Saved> copies;  // made first, so that an observer takes the user's hooks for no part of the derivative
      for (const Saved& kept : node.saved) copies.push_back(unpacked(kept, *this));
      run_derivative(copies);
    } else {
      run_derivative(node.saved);
    }
  }
  if (node.ran_at.load(std::memory_order_relaxed) == 0) node.ran_at.store(started_at_, std::memory_order_relaxed);
  if (Observer* watcher = observer()) watcher->node_ran(node);
  if (!retain_graph_ && !node.saved.empty()) {
    node.saved_released = true;
    Vector<Saved>().swap(node.saved);
  }
}

Tensors Pass::run() {
  const ObservedBackward observed(retain_graph_);
  while (!frontier_.empty()) {
    auto& [node, grads] = frontier_.begin()->second;
    // A checkpoint is older than its nodes, so none is left to run for one that is younger than this.
    if (!recomputed.empty()) recomputed.erase(recomputed.upper_bound(node->serial()), recomputed.end());
    for (std::size_t output = 0; !postponed_.empty() && output < grads.size(); ++output)
      postponed_.flush({node, output});
    if (node->listeners() || !targets_.empty()) {
      for (std::size_t output = 0; output < grads.size(); ++output) notify(*node, output, grads[output]);
    }
    run_node(*node, grads);
    spare_ = frontier_.extract(frontier_.begin());  // still the youngest, since its inputs are older
    spare_.mapped().grads.clear();
    spare_.mapped().node.reset();
  }
  return std::move(results_);
}

}  // namespace detail

void Tensor::backward() const { backward({}); }

void Tensor::backward(const BackwardOptions& options) const {
  detail::Pass pass("backward", options.retain_graph, options.create_graph);
  pass.seed(*this, options.gradient);
  pass.run();
}

Tensors grad(const Tensors& outputs, const Tensors& inputs, const GradOptions& options) {
  const Tensors& seeds = options.grad_outputs;
  if (outputs.empty() || inputs.empty()) {
    detail::fail("grad", "expected outputs and inputs, got {} and {}", outputs.size(), inputs.size());
  }
  if (!seeds.empty() && seeds.size() != outputs.size()) {
    detail::fail("grad", "expected {} grad_outputs, one for each output, got {}", outputs.size(), seeds.size());
  }
  detail::Pass pass("grad", options.retain_graph, options.create_graph);
  pass.set_targets(outputs, inputs);
  for (std::size_t i = 0; i < outputs.size(); ++i) pass.seed(outputs[i], seeds.empty() ? Tensor() : seeds[i]);
  Tensors results = pass.run();
  for (std::size_t i = 0; i < results.size() && !options.allow_unused; ++i) {
    if (!results[i].defined()) {
      detail::fail("grad", "expected the outputs to depend on input {}, got no path to it. allow_unused permits that",
                   i);
    }
  }
  return results;
}

}  // namespace tally
