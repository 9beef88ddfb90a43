#include "tally/analysis/collect/update_cycle.h"

#include <map>

#include "tally/engine/core/registry.h"
#include "tally/engine/tensor/impl.h"

namespace tally::detail {
namespace {

constexpr int longest_accumulation = 1024;  // calls; more than people use, and still quick on meta

void for_each_parameter(Device device, const std::function<void(const TensorImpl&)>& visit) {
  const std::lock_guard guard(elements_lock);
  Registry::for_each([&](const Object& object) {
    if (object.kind() != ObjectKind::tensor) return true;
    const auto& tensor = static_cast<const TensorImpl&>(object);
    if (tensor.is_parameter && tensor.device() == device) visit(tensor);
    return true;
  });
}

// One parameter, over one cycle.
struct ParameterProgress {
  void see(const TensorImpl& parameter) {
    const std::uint16_t before = std::exchange(summed, parameter.training.gradients_summed);
    piles_up = summed > before;
    has_optimizer = parameter.training.optimizers > 0 && parameter.edge.node;
    // An update of the user's own shows only as a write. So does clipping, but that does not end the pile.
    is_updated |=
        parameter.training.was_stepped || (parameter.storage->owner().was_written && !(has_optimizer && piles_up));
  }

  Dims sizes;
  std::uint16_t summed;
  bool piles_up = false, has_optimizer = false, is_updated = false;
};

}  // namespace

void UpdateCycle::run(const std::function<void()>& step) {
  std::map<std::uint64_t, ParameterProgress> parameters;  // not those that the step makes, such as its inputs
  for_each_parameter(device_, [&](const TensorImpl& parameter) {
    if (untrained_.contains(parameter.serial())) return;
    parameters[parameter.serial()] = {parameter.layout.sizes, parameter.training.gradients_summed};
    parameter.training.was_stepped = parameter.storage->owner().was_written = false;
  });
  std::vector<std::uint64_t> waiting;
  for (int calls = 0; calls < longest_accumulation; ++calls) {
    step();
    bool any_updated = false;
    std::vector<std::uint64_t> alive;
    for_each_parameter(device_, [&](const TensorImpl& parameter) {
      const auto known = parameters.find(parameter.serial());
      if (known == parameters.end()) return;
      known->second.see(parameter);
      any_updated |= known->second.is_updated;
      alive.push_back(known->first);
    });
    waiting = std::move(alive);
    // Once something is updated, a parameter that no optimizer has is one that the loop does not train.
    std::erase_if(waiting, [&](std::uint64_t serial) {
      const ParameterProgress& one = parameters[serial];
      return one.is_updated || !(one.has_optimizer || (one.piles_up && !any_updated));
    });
    if (waiting.empty()) return;
  }
  for (const std::uint64_t serial : waiting) {
    untrained_.insert(serial);
    if (!parameters[serial].piles_up) continue;
    fail("will_it_fit",
         "expected the optimizer to run, got gradients that piled up for {} calls of the step with no update of a "
         "parameter of shape {}. Call its optimizer's step(), or drop them with zero_grad(). If a small batch takes "
         "more calls, raise min_batch_size",
         longest_accumulation, parameters[serial].sizes);
  }
}

}  // namespace tally::detail
