#pragma once

#include <functional>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "tally/engine/autograd/function.h"
#include "tally/engine/tensor/tensor.h"
#include "tally/nn/live_modules.h"

namespace tally::detail {
class ModuleCall;
class Walk;
}  // namespace tally::detail

namespace tally::nn {

class Module;
using NamedTensors = std::vector<std::pair<std::string, Tensor>>;
using StateDict = std::map<std::string, Tensor>;

struct LoadStateOptions {
  bool strict = true;  // whether a missing or an unexpected name is an error
};

struct IncompatibleKeys {
  std::vector<std::string> missing_keys = {};     // the module has them, and the state does not
  std::vector<std::string> unexpected_keys = {};  // the reverse
};

// Is shown each member of a module. Undefined tensors are passed over.
class Visitor {
 public:
  virtual void parameter(const std::string& name, Tensor& tensor) = 0;
  virtual void buffer(const std::string& name, Tensor& tensor) = 0;  // state that is not trained
  virtual void module(const std::string& name, Module& child) = 0;

 protected:
  ~Visitor() = default;
};

// A copyable value that lists its members in `visit`. A copy shares the original's tensors, as a copied Tensor does,
// so training one trains both. clone() gives a module with tensors of its own. Leaving out a member that has
// parameters or buffers is an error, and one without them still follows train() and eval().
class Module : public detail::LiveModule, public virtual detail::ModuleEnd {
 public:
  Module() = default;
  Module(const Module&) = default;
  Module(Module&&) = default;
  Module& operator=(const Module&) = default;
  Module& operator=(Module&&) = default;
  virtual ~Module() = default;

  virtual void visit(Visitor& /*visitor*/) {}

  // Of this module and all below it, under PyTorch's dotted names. A tensor that is shared is listed once.
  Tensors parameters() const;
  NamedTensors named_parameters() const;
  NamedTensors named_buffers() const;

  // Parameters and buffers, detached but not copied: they move as the module trains. A shared one has all its names.
  StateDict state_dict() const;
  // Copies values in, converted to each member's type and device. If it throws, the module is unchanged.
  IncompatibleKeys load_state_dict(const StateDict& state, const LoadStateOptions& options = {});

  // Calls `function` on each module below this one, children first, and then on this one.
  void apply(const std::function<void(Module&)>& function);
  // The above would hide tally::apply<F> from a module's own methods.
  template <std::derived_from<Function> F, class... Args>
  static Tensors apply(const Tensors& inputs, Args&&... args) {
    return tally::apply<F>(inputs, std::forward<Args>(args)...);
  }

  void zero_grad() const;                                // drops the gradients
  void requires_grad_(bool requires_grad = true) const;  // false freezes every parameter
  void train(bool training = true);
  void eval() { train(false); }
  bool is_training() const;  // until train() or eval() reaches it, it has the mode of the layer that calls it

  // Each parameter keeps its identity, so optimizers and hooks stay attached. Integer buffers keep their type.
  void to(Device device);
  void to(DType dtype);

 protected:
  // `hook(input, output)` runs after each call, and may return a replacement for the output.
  template <class F>
  HookHandle register_forward_hook(F&& hook) {
    static_assert(std::invocable<F&, const Tensor&, const Tensor&>, "a forward hook takes (input, output)");
    return hooks_.add(detail::make_hook(std::forward<F>(hook)), after_forward);
  }
  // `hook(input)` runs before each call, and may return a replacement for the input.
  template <class F>
  HookHandle register_forward_pre_hook(F&& hook) {
    static_assert(std::invocable<F&, const Tensor&>, "a forward pre-hook takes (input)");
    return hooks_.add(detail::make_hook(std::forward<F>(hook)), before_forward);
  }

  // A module that is not a Layer and offers hooks calls these in its operator(), and makes the above public.
  Tensor run_forward_pre_hooks(Tensor input) const;
  Tensor run_forward_hooks(const Tensor& input, Tensor output) const;

 private:
  friend class Layer;
  friend class detail::ModuleCall;
  friend class detail::Walk;
  static constexpr std::size_t after_forward = 0, before_forward = 1;  // a hook's place in hooks_

  detail::ModuleFlag training_ = true, has_own_mode_ = false;
  detail::ModuleFlag is_checked_ = false;  // a walk has reached it, and found no member left out
  detail::ModuleFlag is_listed_ = false;   // by another module's visit()
  detail::HookList hooks_;
};

// A module from one tensor to one tensor. Override `forward`, and call the layer itself, which also runs its hooks.
class Layer : public Module {
 public:
  using Module::register_forward_hook;
  using Module::register_forward_pre_hook;
  Tensor operator()(Tensor input);
  virtual Tensor forward(Tensor input) = 0;
};

}  // namespace tally::nn

namespace tally::detail {
void unshare_members(nn::Module& copy, const nn::Module& original);
}

namespace tally::nn {

// A copy with parameters and buffers of its own, and no gradients. Those that are tied stay tied within it, and frozen
// ones stay frozen. A tensor that `visit` does not list is still shared, as are the module's hooks.
template <std::derived_from<Module> M>
M clone(const M& module) {
  M copy = module;
  detail::unshare_members(copy, module);
  return copy;
}

}  // namespace tally::nn
