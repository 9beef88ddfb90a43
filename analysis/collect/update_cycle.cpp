#include "tally/analysis/collect/update_cycle.h"

#include <unordered_map>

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

}  // namespace

void run_until_updated(const std::function<void()>& step, Device device) {
  std::unordered_map<std::uint64_t, std::uint16_t> summed;  // by the parameter's serial number
  for_each_parameter(device, [&](const TensorImpl& parameter) {
    summed[parameter.serial()] = parameter.gradients_summed;
    parameter.storage->owner().was_written = false;
  });
  for (int calls = 0; calls < longest_accumulation; ++calls) {
    step();
    bool any_updated = false, any_waits = false, an_optimizer_waits = false;
    for_each_parameter(device, [&](const TensorImpl& parameter) {
      const auto before = summed.find(parameter.serial());
      if (before == summed.end()) return;  // made by the step, such as an input that requires grad
      const std::uint16_t now = parameter.gradients_summed;
      const bool is_updated = parameter.storage->owner().was_written;
      const bool waits = std::exchange(before->second, now) != now && now > 0 && !is_updated;
      any_updated |= is_updated;
      any_waits |= waits;
      an_optimizer_waits |= waits && parameter.has_optimizer;
    });
    // Once something is updated, a parameter that no optimizer has is one that the loop does not train.
    if (!(any_updated ? an_optimizer_waits : any_waits)) return;
  }
  fail("will_it_fit",
       "expected the optimizer to run, got gradients that piled up for {} calls of the step with no update. Call the "
       "optimizer's step() in it, or drop gradients that are not used with zero_grad()",
       longest_accumulation);
}

}  // namespace tally::detail
