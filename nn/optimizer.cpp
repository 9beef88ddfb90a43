// What every optimizer can do, given the list of its state.
#include <unordered_set>

#include "tally/engine/autograd/grad_mode.h"
#include "tally/engine/tensor/checks.h"
#include "tally/engine/tensor/impl.h"
#include "tally/nn/construction.h"
#include "tally/nn/optim.h"
#include "tally/nn/stored.h"

namespace tally::optim {
namespace {

std::string entry_name(std::size_t parameter, const std::string& what) {
  return detail::text("state.{}.{}", parameter, what);
}

// State that has not been made yet is stored as an empty vector, so that a state's names never change.
const Dims not_made = {0};

Tensor load_tensor(const nn::StateDict& state, const std::string& name, const Tensor& parameter) {
  const Tensor& value = state.at(name);
  if (value.sizes() == not_made) return {};
  detail::check_sizes("load_state_dict", name.c_str(), value, parameter.sizes());
  Tensor copy = detail::copy_of("load_state_dict", value, parameter.dtype(), parameter.device());
  detail::impl(copy).storage->is_optimizer_state = true;
  return copy;
}

// Such as "Adam with 2 parameters", from the names alone. Empty if they name no optimizer.
std::string owner_of(const nn::StateDict& state) {
  std::string kind;
  std::unordered_set<std::string> parameters;
  for (const auto& [name, tensor] : state) {
    if (name.starts_with("state.")) {
      parameters.insert(name.substr(0, name.find('.', name.find('.') + 1)));
    } else if (name.ends_with(".lr")) {
      kind = name.substr(0, name.rfind('.'));
    }
  }
  return kind.empty() || parameters.empty() ? kind : detail::text("{} with {} parameters", kind, parameters.size());
}

}  // namespace

Optimizer::Optimizer(const char* name, Tensors parameters) : name_(name) {
  if (parameters.empty()) detail::fail(name, "expected at least one parameter, got none");
  std::unordered_set<const Object*> seen;
  for (const Tensor& parameter : parameters) {
    detail::check_floating(name, parameter);
    if (!parameter.is_leaf()) {
      detail::fail(name, "expected leaf tensors, got the result of {}", parameter.grad_fn_name());
    }
    if (!seen.insert(parameter.ref().object()).second) {
      detail::fail(name, "expected each parameter once, got one of shape {} twice", parameter.sizes());
    }
  }
  replace_parameters(std::move(parameters));
}

Optimizer::Optimizer(const Optimizer& other) { *this = other; }
Optimizer::Optimizer(Optimizer&& other) noexcept { *this = std::move(other); }
Optimizer::~Optimizer() { replace_parameters({}); }

Optimizer& Optimizer::operator=(const Optimizer& other) {
  if (this == &other) return *this;
  name_ = other.name_;
  replace_parameters(other.parameters_);
  return *this;
}

Optimizer& Optimizer::operator=(Optimizer&& other) noexcept {
  name_.swap(other.name_);
  parameters_.swap(other.parameters_);
  if (other.address_) address_ = std::exchange(other.address_, nullptr);
  if (address_) *address_ = this;
  return *this;
}

void Optimizer::replace_parameters(Tensors parameters) noexcept {
  for (const Tensor& parameter : parameters) ++detail::impl(parameter).training.optimizers;
  for (const Tensor& parameter : parameters_) --detail::impl(parameter).training.optimizers;
  parameters_ = std::move(parameters);
}

void Optimizer::zero_grad() const {
  for (const Tensor& parameter : parameters_) parameter.set_grad({});
}

StateList Optimizer::list_state() {
  detail::fail(name_.c_str(), "expected an optimizer that overrides list_state(), got one that does not");
}

StateList Optimizer::checked_state() const {
  StateList list = const_cast<Optimizer&>(*this).list_state();  // one list serves reading and writing
  const auto check_length = [&](const std::string& what, std::size_t length) {
    if (length == parameters_.size()) return;
    detail::fail(name_.c_str(), "expected list_state() to give {} for each of {} parameters, got {}", what,
                 parameters_.size(), length);
  };
  for (const auto& [name, tensors] : list.tensors) check_length(name, tensors->size());
  if (list.steps) check_length("steps", list.steps->size());
  return list;
}

void Optimizer::check_listed_settings() const {
  for (const StateList::Setting& setting : checked_state().settings) {
    detail::check_setting(name_.c_str(), setting.name.c_str(), *setting.value, setting.below, setting.least);
  }
}

double& Optimizer::listed_lr() const {
  for (const StateList::Setting& setting : checked_state().settings) {
    if (setting.name == "lr") return *setting.value;
  }
  detail::fail(name_.c_str(), "expected list_state() to give a setting named lr, got none");
}

double Optimizer::get_lr() const { return listed_lr(); }

void Optimizer::set_lr(double lr) {
  detail::check_setting(name_.c_str(), "lr", lr);
  listed_lr() = lr;
}

nn::StateDict Optimizer::state_dict() const {
  const StateList list = checked_state();
  nn::StateDict state;
  // Settings go under the optimizer's name, so that AdamW refuses the state of Adam.
  for (const auto& setting : list.settings) state[name_ + "." + setting.name] = detail::stored_number(*setting.value);
  for (const auto& [name, flag] : list.flags) state[name_ + "." + name] = detail::stored_count(*flag);
  for (std::size_t i = 0; i < parameters_.size(); ++i) {
    for (const auto& [name, tensors] : list.tensors) {
      state[entry_name(i, name)] = (*tensors)[i].defined() ? (*tensors)[i].detach() : empty(not_made);
    }
    if (list.steps) state[entry_name(i, "step")] = detail::stored_count((*list.steps)[i]);
  }
  return state;
}

void Optimizer::load_state_dict(const nn::StateDict& state) {
  const nn::StateDict own = state_dict();
  const std::string expected = detail::text("{} with {} parameters", name_, parameters_.size());
  if (const std::string given = owner_of(state); !given.empty() && given != owner_of(own)) {
    detail::fail("load_state_dict", "expected the state of {}, got that of {}", expected, given);
  }
  detail::check_same_names(expected, own, state);
  const StateList list = checked_state();
  const NoGrad no_grad;

  // All that can fail, allocation included, comes before the first write.
  std::vector<std::pair<double*, double>> settings;
  std::vector<std::pair<bool*, bool>> flags;
  std::vector<std::pair<Tensor*, Tensor>> tensors;
  std::vector<std::pair<std::int64_t*, std::int64_t>> steps;
  for (const auto& [name, value, below, least] : list.settings) {
    settings.emplace_back(value, detail::load_number(state, name_ + "." + name, below, least));
  }
  for (const auto& [name, flag] : list.flags) flags.emplace_back(flag, detail::load_count(state, name_ + "." + name));
  for (std::size_t i = 0; i < parameters_.size(); ++i) {
    for (const auto& [name, each] : list.tensors) {
      tensors.emplace_back(&(*each)[i], load_tensor(state, entry_name(i, name), parameters_[i]));
    }
    if (list.steps) steps.emplace_back(&(*list.steps)[i], detail::load_count(state, entry_name(i, "step")));
  }

  const auto write = [](const auto& changes) {
    for (const auto& [place, value] : changes) *place = value;
  };
  write(settings);
  write(flags);
  write(tensors);
  write(steps);
}

}  // namespace tally::optim
