#include "tally/nn/members.h"

#include <algorithm>
#include <unordered_set>
#include <utility>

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

[[noreturn]] void fail_left_out(const nn::Module& owner, const nn::Module& member, const std::string& name,
                                const Tensor& tensor, const char* advice) {
  fail("visit",
       "expected {} to list its {}, got a visit() without it, so its {} {} is never trained, moved or saved. {}",
       type_name(typeid(owner)), type_name(typeid(member)), name, tensor.sizes(), advice);
}

}  // namespace

class Walk {
 public:
  // Where members lie never changes, so modules are checked only when one of them is new.
  static void check(nn::Module& root) {
    const std::vector<nn::Module*> listed = listed_modules(root);
    if (std::ranges::all_of(listed, [](const nn::Module* module) -> bool { return module->is_listed_; })) return;
    // A member's tensors may be listed without it, under other names or because they are tied.
    std::unordered_set<const Object*> tensors;
    visit_members(root, [&](Member, const std::string&, Tensor& tensor) { tensors.insert(tensor.ref().object()); });
    for (const LeftOut& left : left_out_of(listed)) {
      nn::Module &owner = *left.owner, &member = *left.member;
      visit_members(member, [&](Member, const std::string& name, Tensor& tensor) {
        if (tensors.contains(tensor.ref().object())) return;
        fail_left_out(owner, member, name, tensor, "Add visitor.module(name, member) for it");
      });
    }
    for (nn::Module* module : listed) module->is_listed_ = true;
  }
};

void walk(nn::Module& root, const OnTensor& on_tensor, const std::function<void(nn::Module&)>& on_module) {
  Walk::check(root);
  const auto found = [&](Member member, const std::string& name, Tensor& tensor) {
    if (on_tensor) on_tensor(member, name, tensor);
    impl(tensor).is_listed = true;
    // The breakdown has no other way to know one that never required grad.
    if (member == Member::parameter && tensor.is_leaf()) impl(tensor).is_parameter = true;
  };
  visit_members(root, found, on_module);
}

std::vector<nn::Module*> all_modules(nn::Module& root) {
  walk(root, {});
  std::vector<nn::Module*> modules = listed_modules(root);
  for (const LeftOut& left : left_out_of(modules))
    std::ranges::copy(listed_modules(*left.member), back_inserter(modules));
  return modules;
}

ModuleCall::ModuleCall(nn::Module& module) : module_(module), caller_(innermost_call) {
  if (caller_ && !module.is_listed_) check_listed();
  if (caller_ && !module.has_own_mode_) module.training_ = caller_->module_.training_;
  innermost_call = this;
}

ModuleCall::~ModuleCall() { innermost_call = caller_; }

void ModuleCall::check_listed() const {
  const ModuleCall* listed_caller = caller_;
  while (listed_caller && !listed_caller->module_.is_listed_) listed_caller = listed_caller->caller_;
  if (!listed_caller) return;  // nothing has been trained, moved or saved through visit() yet
  visit_members(module_, [&](Member member, const std::string& name, Tensor& tensor) {
    const TensorImpl& self = impl(tensor);
    if (self.is_listed || self.has_optimizer || (member == Member::parameter && !tensor.requires_grad())) return;
    for (const ModuleCall* call = caller_; call; call = call->caller_) walk(call->module_, {});  // it may be new there
    if (self.is_listed) return;
    fail_left_out(caller_->module_, module_, name, tensor,
                  "Add visitor.module(name, member) for it or, if it is no part of the model, call its "
                  "requires_grad_(false)");
  });
}

}  // namespace tally::detail
