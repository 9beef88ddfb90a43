// Data parallelism: scatter the batch, replicate the module, apply each replica, gather the results.
#pragma once

#include <concepts>
#include <vector>

#include "tally/nn/checkpoint.h"
#include "tally/nn/module.h"

namespace tally {

namespace detail {
void check_replicable(const nn::Module& module, const std::vector<Device>& devices);
void rebind(nn::Module& replica, nn::Module& first_replica, Device device);
void check_one_input_each(std::size_t replicas, std::size_t inputs);
}  // namespace detail

namespace nn {

// Splits along the first dimension as chunk() does, so a small or uneven batch may leave the last devices out.
Tensors scatter(const Tensor& batch, const std::vector<Device>& devices);
Tensor gather(const Tensors& parts, Device device);

// A copy of `module` for each device, whose parameters are differentiable copies: their gradients sum back into the
// module's. The module lives on the first device, and only that replica's updates to buffers persist.
template <std::derived_from<Module> M>
std::vector<M> replicate(const M& module, const std::vector<Device>& devices) {
  detail::check_replicable(module, devices);
  std::vector<M> replicas(devices.size(), module);
  for (std::size_t i = 1; i < replicas.size(); ++i) detail::rebind(replicas[i], replicas[0], devices[i]);
  return replicas;
}

// One thread calls the replicas in turn: GPUs work behind its back, and each CPU replica already uses every core.
template <std::derived_from<Module> M>
Tensors parallel_apply(std::vector<M>& replicas, Tensors inputs) {
  detail::check_one_input_each(replicas.size(), inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) inputs[i] = replicas[i](std::move(inputs[i]));
  return inputs;
}

// Runs each batch of `module` over `devices`, which may repeat. The module is moved to the first, where results arrive.
template <std::derived_from<Module> M>
class DataParallel : public Layer {
 public:
  DataParallel(M wrapped, std::vector<Device> devices) : module(std::move(wrapped)), devices_(std::move(devices)) {
    if (!devices_.empty()) module.to(devices_[0]);
    detail::check_replicable(module, devices_);
  }

  Tensor forward(Tensor input) override {
    Tensors parts = scatter(input, devices_);
    const auto replicas =
        std::make_shared<std::vector<M>>(replicate(module, {devices_.begin(), devices_.begin() + std::ssize(parts)}));
    const detail::KeptForCheckpoints kept(replicas);
    return gather(parallel_apply(*replicas, std::move(parts)), devices_[0]);
  }
  void visit(Visitor& visitor) override { visitor.module("module", module); }

  M module;

 private:
  std::vector<Device> devices_;
};

}  // namespace nn
}  // namespace tally
