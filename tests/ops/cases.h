// The table of operation cases. It knows no test framework and no device, so that every back end can run it.
//
// To add a case, add a row to one of the cases_*.cpp files and run scripts/make_reference.py, which reads the rows:
//
//   CASE("a.sum(1, keepdim=True)", "2x3", a.sum(1, {.keepdim = true}))
//
// That is the expression in PyTorch, the inputs a, b, c, ... as make_inputs() takes them, and the same in tallygrad.
#pragma once

#include <string>
#include <vector>

#include "tally/engine/ops/ops.h"
#include "tally/nn/module.h"

namespace tally::test {

using In = const Tensor&;

struct Case {
  const char* pytorch;
  const char* inputs;
  int order;  // finite differences check the derivatives up to this one
  Tensor (*function)(In, In, In, In, In, In);

  std::string name() const { return std::string(pytorch) + " of " + inputs; }
  Tensor operator()(Tensors arguments) const;
};

const std::vector<Case>& cases();

// The output, and the gradient of its weighted sum for each input that requires grad.
nn::NamedTensors evaluate(const Case& row, const Tensors& inputs);

// Several outputs as one.
Tensor joined(Tensors parts);

std::vector<Case> elementwise_cases();
std::vector<Case> shape_cases();
std::vector<Case> network_cases();
std::vector<Case> everyday_cases();
std::vector<Case> mask_cases();
std::vector<Case> functional_cases();

}  // namespace tally::test

#define OF_INPUTS(...)                                                                           \
  []([[maybe_unused]] In a, [[maybe_unused]] In b, [[maybe_unused]] In c, [[maybe_unused]] In d, \
     [[maybe_unused]] In e, [[maybe_unused]] In f) -> Tensor { return __VA_ARGS__; }
#define CASE_TO_ORDER(order, pytorch, inputs, ...) (Case{pytorch, inputs, order, OF_INPUTS(__VA_ARGS__)})
#define CASE(pytorch, inputs, ...) CASE_TO_ORDER(2, pytorch, inputs, __VA_ARGS__)
