// The update rules.
#include "tally/nn/optim.h"

#include <cmath>

#include "tally/engine/autograd/op.h"
#include "tally/engine/ops/ops.h"

namespace tally::optim {
namespace {

using detail::address;
using detail::fail;

// Creates a piece of state, or has it follow a parameter that Module::to() has moved.
const Tensor& state_for(const Tensor& parameter, Tensor& state) {
  state = state.defined() ? state.to(parameter.device(), parameter.dtype()) : zeros_like(parameter);
  detail::impl(state).storage->is_optimizer_state = true;
  return state;
}

// Runs a fused kernel, whose arguments `describe(index, parameter, gradient)` gives, on each parameter with a gradient.
template <class Kernel, class Describe>
void update_all(const char* name, const Tensors& parameters, Kernel kernel, Describe describe) {
  const NoGrad no_grad;
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    const Tensor& parameter = parameters[i];
    const Tensor gradient = detail::dense(name, parameter.grad());
    if (!gradient.defined() || gradient.numel() == 0) continue;
    detail::Op op(name, {});
    op.check_writable(parameter);
    const Tensor values = detail::dense(name, parameter);
    detail::launch(name, values.device(), kernel, describe(i, values, gradient));
    if (!values.is_same(parameter)) detail::copy_elements(name, parameter, values);
    op.wrote(parameter);
    detail::impl(parameter).training.was_stepped = true;
  }
}

// The same for a rule that is composed of operations: `direction(index, parameter, gradient)` is scaled by -lr.
template <class Options, class Direction>
void descend_all(const Tensors& parameters, const Options& options, Direction direction) {
  const NoGrad no_grad;
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    const Tensor& parameter = parameters[i];
    Tensor gradient = parameter.grad();
    if (!gradient.defined()) continue;
    if (options.weight_decay != 0) gradient = gradient + options.weight_decay * parameter;
    parameter -= options.lr * direction(i, parameter, gradient);
    detail::impl(parameter).training.was_stepped = true;
  }
}

// Updates an exponential moving average in place.
Tensor blend(const Tensor& average, double keep, Tensor value) {
  return average.mul_(keep).add_((1 - keep) * std::move(value));
}

}  // namespace

SGD::SGD(Tensors parameters, const SGDOptions& settings)
    : Optimizer("SGD", std::move(parameters)), options(settings), velocities_(this->parameters().size()) {
  check_listed_settings();
  if (options.nesterov && (options.momentum == 0 || options.dampening != 0)) {
    fail("SGD", "expected momentum and no dampening for nesterov, got {} and {}", options.momentum, options.dampening);
  }
}

StateList SGD::list_state() {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  return {.settings = {{"lr", &options.lr},
                       {"momentum", &options.momentum},
                       {"dampening", &options.dampening, infinity, -infinity},
                       {"weight_decay", &options.weight_decay}},
          .flags = {{"nesterov", &options.nesterov}},
          .tensors = {{"momentum_buffer", &velocities_}}};
}

void SGD::step() {
  update_all("SGD", parameters(), &kernels::Backend::sgd_step, [&](std::size_t i, const Tensor& p, const Tensor& g) {
    const bool first = !velocities_[i].defined();
    return kernels::SgdStep{.dtype = p.dtype(),
                            .count = p.numel(),
                            .parameter = address(p),
                            .gradient = address(g),
                            .velocity = options.momentum == 0 ? nullptr : address(state_for(p, velocities_[i])),
                            .first = first,
                            .nesterov = options.nesterov,
                            .lr = options.lr,
                            .momentum = options.momentum,
                            .dampening = options.dampening,
                            .weight_decay = options.weight_decay};
  });
}

Adam::Adam(Tensors parameters, const AdamOptions& settings) : Adam(std::move(parameters), settings, false) {}

AdamW::AdamW(Tensors parameters, const AdamWOptions& settings)
    : Adam(std::move(parameters), {settings.lr, settings.beta1, settings.beta2, settings.eps, settings.weight_decay},
           true) {}

Adam::Adam(Tensors parameters, const AdamOptions& settings, bool decoupled)
    : Optimizer(decoupled ? "AdamW" : "Adam", std::move(parameters)),
      options(settings),
      decoupled_(decoupled),
      averages_(this->parameters().size()),
      square_averages_(averages_.size()),
      steps_(averages_.size()) {
  check_listed_settings();
}

StateList Adam::list_state() {
  return {.settings = {{"lr", &options.lr},
                       {"beta1", &options.beta1, 1},
                       {"beta2", &options.beta2, 1},
                       {"eps", &options.eps},
                       {"weight_decay", &options.weight_decay}},
          .tensors = {{"exp_avg", &averages_}, {"exp_avg_sq", &square_averages_}},
          .steps = &steps_};
}

void Adam::step() {
  const char* name = decoupled_ ? "AdamW" : "Adam";
  update_all(name, parameters(), &kernels::Backend::adam_step, [&](std::size_t i, const Tensor& p, const Tensor& g) {
    void* average = address(state_for(p, averages_[i]));
    void* square_average = address(state_for(p, square_averages_[i]));
    return kernels::AdamStep{.dtype = p.dtype(),
                             .count = p.numel(),
                             .parameter = address(p),
                             .gradient = address(g),
                             .average = average,
                             .square_average = square_average,
                             .lr = options.lr,
                             .beta1 = options.beta1,
                             .beta2 = options.beta2,
                             .eps = options.eps,
                             .weight_decay = decoupled_ ? 0 : options.weight_decay,
                             .correction1 = 1 - std::pow(options.beta1, ++steps_[i]),
                             .correction2 = 1 - std::pow(options.beta2, steps_[i]),
                             .shrink = decoupled_ ? 1 - options.lr * options.weight_decay : 1};
  });
}

Adadelta::Adadelta(Tensors parameters, const AdadeltaOptions& settings)
    : Optimizer("Adadelta", std::move(parameters)),
      options(settings),
      square_averages_(this->parameters().size()),
      square_deltas_(square_averages_.size()) {
  check_listed_settings();
}

StateList Adadelta::list_state() {
  return {.settings = {{"lr", &options.lr},
                       {"rho", &options.rho, 1},
                       {"eps", &options.eps},
                       {"weight_decay", &options.weight_decay}},
          .tensors = {{"square_avg", &square_averages_}, {"acc_delta", &square_deltas_}}};
}

void Adadelta::step() {
  descend_all(parameters(), options, [&](std::size_t i, const Tensor& p, const Tensor& g) {
    const Tensor& square_delta = state_for(p, square_deltas_[i]);
    const Tensor square_average = blend(state_for(p, square_averages_[i]), options.rho, g.square());
    Tensor delta = (square_delta + options.eps).sqrt() / (square_average + options.eps).sqrt() * g;
    blend(square_delta, options.rho, delta.square());
    return delta;
  });
}

RMSprop::RMSprop(Tensors parameters, const RMSpropOptions& settings)
    : Optimizer("RMSprop", std::move(parameters)),
      options(settings),
      averages_(this->parameters().size()),
      square_averages_(averages_.size()),
      velocities_(averages_.size()) {
  check_listed_settings();
}

StateList RMSprop::list_state() {
  return {.settings = {{"lr", &options.lr},
                       {"alpha", &options.alpha, 1},
                       {"eps", &options.eps},
                       {"weight_decay", &options.weight_decay},
                       {"momentum", &options.momentum}},
          .flags = {{"centered", &options.centered}},
          .tensors = {{"grad_avg", &averages_}, {"square_avg", &square_averages_}, {"momentum_buffer", &velocities_}}};
}

void RMSprop::step() {
  descend_all(parameters(), options, [&](std::size_t i, const Tensor& p, const Tensor& g) {
    Tensor variance = blend(state_for(p, square_averages_[i]), options.alpha, g.square());
    if (options.centered) variance = variance - blend(state_for(p, averages_[i]), options.alpha, g).square();
    Tensor direction = g / (std::move(variance).sqrt() + options.eps);
    return options.momentum == 0 ? direction : state_for(p, velocities_[i]).mul_(options.momentum).add_(direction);
  });
}

}  // namespace tally::optim
