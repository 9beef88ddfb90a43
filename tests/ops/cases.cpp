#include "ops/cases.h"

#include "support/formula.h"
#include "tally/engine/autograd/autograd.h"

namespace tally::test {

Tensor Case::operator()(Tensors arguments) const {
  arguments.resize(6);
  return function(arguments[0], arguments[1], arguments[2], arguments[3], arguments[4], arguments[5]);
}

const std::vector<Case>& cases() {
  static const std::vector<Case> table = [] {
    std::vector<Case> all;
    for (const auto& family :
         {elementwise_cases(), shape_cases(), network_cases(), everyday_cases(), mask_cases(), functional_cases()}) {
      all.insert(all.end(), family.begin(), family.end());
    }
    return all;
  }();
  return table;
}

nn::NamedTensors evaluate(const Case& row, const Tensors& inputs) {
  const Tensor output = row(inputs);
  nn::NamedTensors results = {{"output", output.detach()}};
  if (output.requires_grad()) weighted_sum(output, 100).backward();
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i].requires_grad()) continue;
    const Tensor gradient = inputs[i].grad();
    results.emplace_back(std::string{'d', "abcdef"[i]}, gradient.defined() ? gradient : zeros_like(inputs[i]));
  }
  return results;
}

Tensor joined(Tensors parts) {
  for (Tensor& part : parts) part = part.reshape(-1);
  return cat(parts);
}

}  // namespace tally::test
