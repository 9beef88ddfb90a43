// Walking a module's members, and noticing those that its visit() leaves out.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "tally/nn/module.h"

namespace tally::detail {

enum class Member : std::uint8_t { parameter, buffer };
using OnTensor = std::function<void(Member, const std::string&, Tensor&)>;

// Calls `on_tensor` for each defined tensor in and below `root`, with its dotted name, and `on_module` for each module
// below `root`, children first. Before either, it throws if a module holds one by value whose tensors nobody lists.
void walk(nn::Module& root, const OnTensor& on_tensor, const std::function<void(nn::Module&)>& on_module = {});

// `root`, the modules below it, and those that they hold by value and do not list.
std::vector<nn::Module*> all_modules(nn::Module& root);

// The check with which each walk begins.
class Walk {
 public:
  static void check(nn::Module& root);
  static void check_as_new(nn::Module& copy);
};

// Lasts while a module runs or, with null, while none does. A member in a vector or behind a pointer lies outside its
// owner, and shows only by being called: it is an error if that gives gradients to tensors that nobody trains or lists.
class ModuleCall {
 public:
  explicit ModuleCall(nn::Module* module);
  ModuleCall(const ModuleCall&) = delete;
  ModuleCall& operator=(const ModuleCall&) = delete;
  ~ModuleCall();

  // Its own, if it has one, and otherwise that of the call in progress.
  static bool mode_of(const nn::Module& module);

 private:
  void check_listed() const;

  nn::Module* module_;
  const ModuleCall* outer_;
  bool training_;
};

}  // namespace tally::detail
