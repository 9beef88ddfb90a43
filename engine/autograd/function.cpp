#include "tally/engine/autograd/function.h"

#include <algorithm>
#include <typeindex>
#include <unordered_map>

#include "tally/engine/autograd/op.h"

namespace tally {
namespace detail {
namespace {

// Nodes and reports keep bare pointers to names, so each Function type's is made once and never freed.
const char* name_of(const Function& function) {
  static SpinLock lock;
  static auto& names = *new std::unordered_map<std::type_index, std::string>;
  const std::lock_guard guard(lock);
  std::string& name = names[typeid(function)];
  if (name.empty()) {
    name = function.describe();
    const std::size_t scope = name.rfind("::", name.find('<'));
    if (scope != name.npos) name.erase(0, scope + 2);
  }
  return name.c_str();
}

std::ptrdiff_t position_in(const Tensors& tensors, const Tensor& wanted) {
  const auto found = std::find_if(tensors.begin(), tensors.end(), [&](const Tensor& t) { return t.is_same(wanted); });
  return found == tensors.end() ? -1 : found - tensors.begin();
}

// The Function whose backward this thread is in. Two threads may be in the same one.
class Running {
 public:
  Running(const Function& function, Backward& pass)
      : function_(function), pass_(pass), outer_(std::exchange(innermost_, this)) {}
  Running(const Running&) = delete;
  Running& operator=(const Running&) = delete;
  ~Running() { innermost_ = outer_; }

  static Backward* pass_of(const Function& function) {
    return innermost_ && &innermost_->function_ == &function ? &innermost_->pass_ : nullptr;
  }

 private:
  static inline thread_local const Running* innermost_ = nullptr;
  const Function& function_;
  Backward& pass_;
  const Running* outer_;
};

std::uint64_t total_version(const Tensors& tensors) {
  std::uint64_t total = 0;
  for (const Tensor& tensor : tensors) total += tensor.defined() ? impl(tensor).storage->version.load() : 0;
  return total;
}

// An intermediate depends on the inputs in a way that was not recorded. Its history is a node that says so.
void forbid_derivative(const Tensor& intermediate, const Node& owner) {
  const auto refuse = [name = owner.name](Backward& /*pass*/) {
    fail(name,
         "expected backward to use saved inputs and outputs only, got a saved intermediate, whose derivative is "
         "unknown. Recompute it in backward");
  };
  Ref<Node> node = make<DerivativeNode<decltype(refuse)>>(owner.name, refuse);
  node->inputs = owner.inputs;
  node->outputs = SmallArray<Signature, 1>(1);
  node->outputs[0] = impl(intermediate).signature();
  impl(intermediate).edge = {std::move(node), 0};
}

}  // namespace

class FunctionNode final : public Node {
 public:
  FunctionNode(const char* operation, Ref<Function> function) : Node(operation), function_(std::move(function)) {
    is_users = true;
  }

  static Tensors apply(const Ref<Function>& function, const Tensors& inputs);
  void backward(Backward& pass) override;
  void list_edges(EdgeVisitor& visit) const override {
    Node::list_edges(visit);
    visit(function_, "function");
  }

 private:
  static Tensors run_forward(const char* operation, Function& function, const Tensors& inputs);

  Ref<Function> function_;
};

Tensors FunctionNode::run_forward(const char* operation, Function& function, const Tensors& inputs) {
  const std::uint64_t before = total_version(inputs);
  const bool recorded =
      std::count(function.input_requires_grad_.begin(), function.input_requires_grad_.end(), true) > 0;
  const NoGrad no_grad;
  Tensors outputs = function.forward(inputs);
  if (recorded && total_version(inputs) != before) {
    fail(operation, "expected forward to leave its inputs alone, got one modified in place. Work on a clone()");
  }
  return outputs;
}

Tensors FunctionNode::apply(const Ref<Function>& function, const Tensors& inputs) {
  Op op(name_of(*function), inputs);
  for (std::size_t i = 0; i < inputs.size(); ++i) function->input_requires_grad_.push_back(op.wants(i));
  Tensors outputs = run_forward(op.name(), *function, inputs);
  const Tensors to_save = std::exchange(function->to_save_, {});
  const Tensors returned = outputs;

  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const TensorImpl& output = impl(outputs[i], op.name());
    // What has a history already, or shares memory with another tensor here, is returned as a view: a write to it
    // could not be followed.
    const auto shares = [&](const Tensor& other) { return other.defined() && impl(other).storage == output.storage; };
    if (output.edge.node || std::any_of(inputs.begin(), inputs.end(), shares) ||
        std::any_of(outputs.begin(), outputs.begin() + static_cast<std::ptrdiff_t>(i), shares)) {
      outputs[i] = view_of(outputs[i], output.layout);
    }
  }
  if (!op.recording()) return outputs;
  for (const Tensor& value : to_save) {
    const int slot = static_cast<int>(function->saved_is_intermediate_.size());
    const std::ptrdiff_t index = position_in(returned, value);
    function->saved_is_intermediate_.push_back(value.defined() && is_floating_point(value.dtype()) &&
                                               !value.requires_grad() && index < 0 && position_in(inputs, value) < 0);
    if (index >= 0 && position_in(inputs, value) < 0) {
      op.save_output(slot, value, index);
    } else {
      op.save(slot, value);
    }
  }
  op.attach(make<FunctionNode>(op.name(), function), outputs);
  return outputs;
}

void FunctionNode::backward(Backward& pass) {
  Tensors grads, shared;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (pass.grad(i).defined() && !is_reusable(pass.grad(i))) shared.push_back(pass.grad(i));
    grads.push_back(pass.grad_or_zeros(i));
  }
  const std::uint64_t before = total_version(shared);
  const Running running(*function_, pass);
  Tensors results = function_->backward(grads);
  if (total_version(shared) != before) {
    fail(name, "expected backward to leave its gradients alone, got a shared one modified in place. Work on a clone()");
  }
  if (results.size() != inputs.size()) {
    fail(name, "expected backward to return {} gradients, one for each input, got {}", inputs.size(), results.size());
  }
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (!pass.wants(i) || !results[i].defined()) continue;
    if (!broadcasts_to(pass.input(i).sizes, shape(results[i]))) {
      fail(name, "expected a gradient of shape {} for input {}, got {}", pass.input(i).sizes, i, shape(results[i]));
    }
    pass.give(i, std::move(results[i]));
  }
}

Tensors apply_function(const Ref<Function>& function, const Tensors& inputs) {
  return FunctionNode::apply(function, inputs);
}

}  // namespace detail

Tensors Function::saved_tensors() const {
  const detail::Backward* pass = detail::Running::pass_of(*this);
  if (!pass) detail::fail("saved_tensors", "expected a call from backward, got one from elsewhere");
  Tensors tensors;
  for (const bool is_intermediate : saved_is_intermediate_) {
    tensors.push_back(pass->saved(static_cast<int>(tensors.size())));
    if (is_intermediate && is_grad_enabled()) detail::forbid_derivative(tensors.back(), pass->node());
  }
  return tensors;
}

bool Function::needs_input_grad(std::size_t i) const {
  if (i >= input_requires_grad_.size()) {
    detail::fail("needs_input_grad", "expected an index below {}, got {}", input_requires_grad_.size(), i);
  }
  const detail::Backward* pass = detail::Running::pass_of(*this);
  return pass ? pass->wants(i) : input_requires_grad_[i];
}

}  // namespace tally
