#include "tally/nn/members.h"

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "tally/engine/autograd/grad_mode.h"
#include "tally/engine/tensor/impl.h"

namespace tally::detail {
namespace {

constinit thread_local const ModuleCall* innermost_call = nullptr;

// Goes wherever visit() leads.
struct MemberVisitor final : nn::Visitor {
  MemberVisitor(OnTensor tensors, std::function<void(nn::Module&)> modules)
      : on_tensor(std::move(tensors)), on_module(std::move(modules)) {}

  void parameter(const std::string& name, Tensor& tensor) override { found(Member::parameter, name, tensor); }
  void buffer(const std::string& name, Tensor& tensor) override { found(Member::buffer, name, tensor); }
  void found(Member member, const std::string& name, Tensor& tensor) const {
    if (on_tensor && tensor.defined()) on_tensor(member, prefix + name, tensor);
  }
  void module(const std::string& name, nn::Module& child) override {
    const std::string outer = std::exchange(prefix, prefix + name + ".");
    child.visit(*this);
    prefix = outer;
    if (on_module) on_module(child);
  }

  OnTensor on_tensor;
  std::function<void(nn::Module&)> on_module;
  std::string prefix;
};

void visit_members(nn::Module& root, const OnTensor& on_tensor,
                   const std::function<void(nn::Module&)>& on_module = {}) {
  MemberVisitor visitor(on_tensor, on_module);
  root.visit(visitor);
}

// Children first, and `root` last.
std::vector<nn::Module*> listed_modules(nn::Module& root) {
  std::vector<nn::Module*> modules;
  visit_members(root, {}, [&](nn::Module& child) { modules.push_back(&child); });
  modules.push_back(&root);
  return modules;
}

struct LeftOut {
  nn::Module *owner, *member;
};

// The modules that lie inside listed ones, and are not listed themselves.
std::vector<LeftOut> left_out_of(const std::vector<nn::Module*>& listed) {
  const std::vector<LiveModule*> live = LiveModule::all_by_address();
  std::unordered_set<const LiveModule*> known(listed.begin(), listed.end());
  std::vector<LeftOut> found;
  for (nn::Module* owner : listed) {
    const void *start = static_cast<LiveModule*>(owner), *end = static_cast<ModuleEnd*>(owner);
    for (auto inner = std::upper_bound(live.begin(), live.end(), start, std::less<const void*>());
         inner != live.end() && std::less<const void*>()(*inner, end); ++inner) {
      if (known.insert(*inner).second) found.push_back({owner, static_cast<nn::Module*>(*inner)});
    }
  }
  return found;
}

std::unordered_set<const Object*> tensors_of(const std::vector<nn::Module*>& modules) {
  std::unordered_set<const Object*> tensors;
  for (nn::Module* module : modules) {
    visit_members(*module, [&](Member, const std::string&, Tensor& tensor) { tensors.insert(tensor.ref().object()); });
  }
  return tensors;
}

// A member's tensors may be listed without it, under other names or because they are tied.
void check_among(const std::unordered_set<const Object*>& listed, const nn::Module& owner, nn::Module& member,
                 const char* or_else) {
  visit_members(member, [&](Member, const std::string& name, Tensor& tensor) {
    if (listed.contains(tensor.ref().object())) return;
    fail("visit",
         "expected {} to list its {}, got a visit() without it, so its {} {} is never trained, moved or saved. Add "
         "visitor.module(name, member) for it{}",
         type_name(typeid(owner)), type_name(typeid(member)), name, tensor.sizes(), or_else);
  });
}

// Whether it has tensors, and is neither a frozen model of its own nor one that is trained by other means.
bool needs_an_owner(nn::Module& module) {
  bool has_buffers = false, has_parameters = false, wants_training = false, is_trained = false;
  visit_members(module, [&](Member member, const std::string&, Tensor& tensor) {
    (member == Member::buffer ? has_buffers : has_parameters) = true;
    wants_training |= tensor.requires_grad();
    is_trained |= impl(tensor).training.optimizers > 0 || !tensor.is_leaf();
  });
  return !is_trained && (has_parameters ? wants_training : has_buffers);
}

}  // namespace

// Where members lie never changes, so modules are checked only when one of them is new.
void Walk::check(nn::Module& root) {
  const std::vector<nn::Module*> listed = listed_modules(root);
  if (!std::ranges::all_of(listed, [](const nn::Module* module) -> bool { return module->is_checked_; })) {
    const std::unordered_set<const Object*> tensors = tensors_of({&root});
    for (const auto& [owner, member] : left_out_of(listed)) check_among(tensors, *owner, *member, "");
  }
  for (nn::Module* module : listed) {
    module->is_checked_ = true;
    if (module != &root) module->is_listed_ = true;
  }
}

void Walk::check_as_new(nn::Module& copy) {
  copy.is_checked_ = copy.is_listed_ = false;
  check(copy);
}

void walk(nn::Module& root, const OnTensor& on_tensor, const std::function<void(nn::Module&)>& on_module) {
  Walk::check(root);
  const auto found = [&](Member member, const std::string& name, Tensor& tensor) {
    if (on_tensor) on_tensor(member, name, tensor);
    // The breakdown has no other way to know one that never required grad.
    if (member == Member::parameter && tensor.is_leaf()) impl(tensor).is_parameter = true;
  };
  visit_members(root, found, on_module);
}

std::vector<nn::Module*> all_modules(nn::Module& root) {
  Walk::check(root);
  std::vector<nn::Module*> modules = listed_modules(root);
  for (const LeftOut& left : left_out_of(modules))
    std::ranges::copy(listed_modules(*left.member), back_inserter(modules));
  return modules;
}

ModuleCall::ModuleCall(nn::Module* module)
    : module_(module), outer_(innermost_call), training_(!module || mode_of(*module)) {
  if (module && outer_ && !module->is_listed_ && is_grad_enabled()) check_listed();
  innermost_call = this;
}

ModuleCall::~ModuleCall() { innermost_call = outer_; }

bool ModuleCall::mode_of(const nn::Module& module) {
  return module.has_own_mode_ || !innermost_call ? static_cast<bool>(module.training_) : innermost_call->training_;
}

void ModuleCall::check_listed() const {
  std::vector<nn::Module*> callers;
  for (const ModuleCall* call = outer_; call && call->module_; call = call->outer_) callers.push_back(call->module_);
  // Until a caller is walked, nothing has been trained, moved or saved through its visit().
  const auto is_walked = [](const nn::Module* caller) -> bool { return caller->is_checked_; };
  if (std::ranges::none_of(callers, is_walked) || !needs_an_owner(*module_)) return;
  for (nn::Module* caller : callers) Walk::check(*caller);  // it may be a new member, which this marks as listed
  check_among(tensors_of(callers), *callers[0], *module_,
              " or, if it is no part of the model, call its requires_grad_(false)");
}

}  // namespace tally::detail
