#include "tally/nn/optim.h"

#include <cmath>
#include <limits>
#include <unordered_set>

#include "tally/engine/autograd/op.h"
#include "tally/engine/ops/ops.h"
#include "tally/engine/tensor/checks.h"

namespace tally::optim {
namespace {

using detail::address;
using detail::fail;

void check_setting(const char* optimizer, const char* what, double value,
                   double below = std::numeric_limits<double>::infinity()) {
  if (!(value >= 0 && value < below)) fail(optimizer, "expected {} in [0, {}), got {}", what, below, value);
}

// Creates a piece of state, or has it follow a parameter that Module::to() has moved.
void* state_for(const Tensor& parameter, Tensor& state) {
  state = state.defined() ? state.to(parameter.device(), parameter.dtype()) : zeros_like(parameter);
  detail::impl(state).storage->is_optimizer_state = true;
  return address(state);
}

// Runs a fused kernel, whose arguments `describe(index, parameter, gradient)` gives, on each parameter with a gradient.
template <class Kernel, class Describe>
void update_all(const char* name, const Tensors& parameters, Kernel kernel, Describe describe) {
  const NoGrad no_grad;
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    const Tensor& parameter = parameters[i];
    const Tensor gradient = detail::dense(name, parameter.grad());
    if (!gradient.defined() || gradient.numel() == 0) continue;
    const detail::Op op(name, {});
    op.check_writable(parameter);
    const Tensor values = detail::dense(name, parameter);
    detail::launch(name, values.device(), kernel, describe(i, values, gradient));
    if (!values.is_same(parameter)) detail::copy_elements(name, parameter, values);
    op.wrote(parameter);
  }
}

}  // namespace

Optimizer::Optimizer(const char* name, Tensors parameters) : parameters_(std::move(parameters)) {
  if (parameters_.empty()) fail(name, "expected at least one parameter, got none");
  std::unordered_set<const Object*> seen;
  for (const Tensor& parameter : parameters_) {
    detail::check_floating(name, parameter);
    if (!parameter.is_leaf()) fail(name, "expected leaf tensors, got the result of {}", parameter.grad_fn_name());
    if (!seen.insert(parameter.ref().object()).second) {
      fail(name, "expected each parameter once, got one of shape {} twice", parameter.sizes());
    }
  }
}

void Optimizer::zero_grad() const {
  for (const Tensor& parameter : parameters_) parameter.set_grad({});
}

SGD::SGD(Tensors parameters, const SGDOptions& settings)
    : Optimizer("SGD", std::move(parameters)), options(settings), velocities_(this->parameters().size()) {
  check_setting("SGD", "lr", options.lr);
  check_setting("SGD", "momentum", options.momentum);
  check_setting("SGD", "weight_decay", options.weight_decay);
  if (options.nesterov && (options.momentum == 0 || options.dampening != 0)) {
    fail("SGD", "expected momentum and no dampening for nesterov, got {} and {}", options.momentum, options.dampening);
  }
}

void SGD::step() {
  update_all("SGD", parameters(), &kernels::Backend::sgd_step, [&](std::size_t i, const Tensor& p, const Tensor& g) {
    const bool first = !velocities_[i].defined();
    return kernels::SgdStep{.dtype = p.dtype(),
                            .count = p.numel(),
                            .parameter = address(p),
                            .gradient = address(g),
                            .velocity = options.momentum == 0 ? nullptr : state_for(p, velocities_[i]),
                            .first = first,
                            .nesterov = options.nesterov,
                            .lr = options.lr,
                            .momentum = options.momentum,
                            .dampening = options.dampening,
                            .weight_decay = options.weight_decay};
  });
}

Adam::Adam(Tensors parameters, const AdamOptions& settings)
    : Optimizer("Adam", std::move(parameters)), options(settings), states_(this->parameters().size()) {
  check_setting("Adam", "lr", options.lr);
  check_setting("Adam", "beta1", options.beta1, 1);
  check_setting("Adam", "beta2", options.beta2, 1);
  check_setting("Adam", "eps", options.eps);
  check_setting("Adam", "weight_decay", options.weight_decay);
}

void Adam::step() {
  update_all("Adam", parameters(), &kernels::Backend::adam_step, [&](std::size_t i, const Tensor& p, const Tensor& g) {
    State& state = states_[i];
    return kernels::AdamStep{.dtype = p.dtype(),
                             .count = p.numel(),
                             .parameter = address(p),
                             .gradient = address(g),
                             .average = state_for(p, state.average),
                             .square_average = state_for(p, state.square_average),
                             .lr = options.lr,
                             .beta1 = options.beta1,
                             .beta2 = options.beta2,
                             .eps = options.eps,
                             .weight_decay = options.weight_decay,
                             .correction1 = 1 - std::pow(options.beta1, ++state.steps),
                             .correction2 = 1 - std::pow(options.beta2, state.steps)};
  });
}

}  // namespace tally::optim
