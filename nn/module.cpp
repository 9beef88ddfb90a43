#include "tally/nn/module.h"

#include <typeinfo>
#include <unordered_map>
#include <unordered_set>

#include "tally/engine/autograd/grad_mode.h"
#include "tally/engine/ops/random.h"
#include "tally/engine/tensor/impl.h"
#include "tally/nn/members.h"

namespace tally {

void detail::unshare_members(nn::Module& copy, const nn::Module& original) {
  if (typeid(copy) != typeid(original))
    fail("clone", "expected a module under its own type, got a reference to a base class. Cast it first");
  std::unordered_set<const Tensor*> originals;
  walk(const_cast<nn::Module&>(original), [&](Member /*member*/, const std::string& name, Tensor& tensor) {
    if (!tensor.is_leaf()) fail("clone", "expected {} to be a leaf, got a {} result", name, tensor.grad_fn_name());
    originals.insert(&tensor);
  });
  std::unordered_map<const Object*, Tensor> copies;
  walk(copy, [&](Member /*member*/, const std::string& name, Tensor& tensor) {
    if (originals.contains(&tensor))
      fail("clone", "expected members held by value, got {} shared between copies", name);
    Tensor& own = copies[tensor.ref().object()];
    if (!own.defined()) {
      own = copy_of("clone", tensor, tensor.dtype(), tensor.device()).requires_grad_(tensor.requires_grad());
      copies[own.ref().object()] = own;  // a child that `visit` lists twice comes round again
    }
    tensor = own;
  });
  Walk::check_as_new(copy);  // a member that was left out because it is tied would be tied to the original
}

namespace nn {
namespace {

using detail::Member;

NamedTensors members_of(const Module& module, Member wanted) {
  NamedTensors found;
  std::unordered_set<const Object*> seen;
  // One `visit` serves reading and rebinding, and this visitor only reads.
  detail::walk(const_cast<Module&>(module), [&](Member member, const std::string& name, Tensor& tensor) {
    if (member == wanted && seen.insert(tensor.ref().object()).second) found.emplace_back(name, tensor);
  });
  return found;
}

void convert_members(Module& module, const std::function<Tensor(const Tensor&)>& convert) {
  // Every copy is made before any member changes, so that running out of memory leaves the module whole.
  struct Change {
    Tensor member, elements, gradient;
  };
  const NoGrad no_grad;
  std::vector<Change> changes;
  detail::walk(module, [&](Member /*member*/, const std::string& name, Tensor& tensor) {
    if (!tensor.is_leaf()) detail::fail("to", "expected {} to be a leaf, got a {} result", name, tensor.grad_fn_name());
    Tensor elements = convert(tensor);
    if (elements.is_same(tensor)) return;
    changes.push_back({tensor, std::move(elements), tensor.grad().defined() ? convert(tensor.grad()) : Tensor()});
  });
  for (const Change& change : changes) {
    detail::replace_elements(change.member, change.elements);
    change.member.set_grad(change.gradient);
  }
}

}  // namespace

NamedTensors Module::named_parameters() const { return members_of(*this, Member::parameter); }
NamedTensors Module::named_buffers() const { return members_of(*this, Member::buffer); }

Tensors Module::parameters() const {
  Tensors tensors;
  for (auto& [name, tensor] : named_parameters()) tensors.push_back(std::move(tensor));
  return tensors;
}

void Module::apply(const std::function<void(Module&)>& function) {
  if (!function) detail::fail("apply", "expected a function, got an empty one");
  detail::walk(*this, {}, function);
  function(*this);
}

void Module::requires_grad_(bool requires_grad) const {
  for (const Tensor& parameter : parameters()) parameter.requires_grad_(requires_grad);
}

void Module::zero_grad() const {
  for (const Tensor& parameter : parameters()) parameter.set_grad({});
}

bool Module::is_training() const { return detail::as_first_run(detail::ModuleCall::mode_of(*this)); }

void Module::train(bool training) {
  for (Module* module : detail::all_modules(*this)) {
    module->training_ = training;
    module->has_own_mode_ = true;
  }
}

void Module::to(Device device) {
  convert_members(*this, [&](const Tensor& tensor) { return tensor.to(device); });
}

void Module::to(DType dtype) {
  if (!is_floating_point(dtype)) detail::fail("to", "expected f32 or f64 for a module, got {}", dtype);
  convert_members(*this, [&](const Tensor& t) { return is_floating_point(t.dtype()) ? t.to(dtype) : t; });
}

Tensor Module::run_forward_pre_hooks(Tensor input) const {
  const detail::ModuleCall none(nullptr);  // what a hook calls is no member
  for (const Ref<detail::Hook>& hook : hooks_.on(before_forward)) {
    if (Tensor replacement = hook->call({}, input); replacement.defined()) input = std::move(replacement);
  }
  return input;
}

Tensor Module::run_forward_hooks(const Tensor& input, Tensor output) const {
  const detail::ModuleCall none(nullptr);
  for (const Ref<detail::Hook>& hook : hooks_.on(after_forward)) {
    if (Tensor replacement = hook->call(input, output); replacement.defined()) output = std::move(replacement);
  }
  return output;
}

Tensor Layer::operator()(Tensor input) {
  const detail::ModuleCall call(this);
  if (hooks_.empty()) return forward(std::move(input));  // so that its buffer can be reused
  input = run_forward_pre_hooks(std::move(input));
  return run_forward_hooks(input, forward(input));
}

}  // namespace nn
}  // namespace tally
