// One call of backward() or grad().
#pragma once

#include <map>
#include <unordered_map>
#include <unordered_set>

#include "tally/engine/autograd/errors.h"
#include "tally/engine/autograd/grad_mode.h"
#include "tally/engine/autograd/postponed.h"

namespace tally::detail {

class Pass {
 public:
  Pass(const char* name, std::optional<bool> retain_graph, bool create_graph)
      : name_(name), retain_graph_(retain_graph.value_or(create_graph)), mode_(create_graph) {}

  // Restricts the pass to what leads from `outputs` to `targets`, whose gradients run() then returns.
  void set_targets(const Tensors& outputs, const Tensors& targets);
  void seed(const Tensor& output, Tensor gradient);
  Tensors run();

  // Adds to the gradient that waits at an edge.
  void add(const Edge& edge, Tensor&& gradient);
  // That gradient, if a kernel may add something like `like` to it in place; otherwise undefined.
  Tensor accumulator(const Edge& edge, const Tensor& like);

  // What checkpoints have computed again and no node has taken yet, by the checkpoint's serial number.
  std::map<std::uint64_t, Vector<Saved>> recomputed;

 private:
  friend class Backward;

  struct Waiting {
    Ref<Node> node;
    SmallArray<Tensor, 1> grads;
  };
  using Frontier = std::map<std::uint64_t, Waiting, std::greater<>>;  // by serial number

  bool is_needed(const Node* node) const { return node && (targets_.empty() || needed_.contains(node)); }
  // A node whose derivative is zero is reached like any other, but its gradient is computed only if someone is looking.
  bool needs_gradient(const Node* node) const {
    return is_needed(node) && (!node->has_zero_derivative || node->listeners() || targets_.contains(node));
  }
  const Edge& edge_of(const Tensor& tensor, const char* role) const;
  Tensor& waiting_at(const Edge& edge);
  void notify(Node& node, std::size_t output, Tensor& gradient);
  void run_node(Node& node, SmallArray<Tensor, 1>& grads);

  const char* name_;
  bool retain_graph_;
  GradMode mode_;
  std::uint64_t started_at_ = Registry::last_serial();
  Frontier frontier_;
  Frontier::node_type spare_;  // the last entry taken out, which saves allocating the next
  PostponedProducts postponed_{*this};
  std::unordered_multimap<const Node*, std::pair<std::size_t, std::size_t>> targets_;  // output, and place in results_
  std::unordered_set<const Node*> needed_;  // the nodes that lead to a target
  Tensors results_;
  CarriedOver carried_over_;
};

}  // namespace tally::detail
