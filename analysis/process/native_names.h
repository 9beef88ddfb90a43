// Native stacks in words.
#pragma once

#include "tally/analysis/process/debug_info.h"
#include "tally/analysis/process/native_stack.h"

namespace tally::detail {

// "Scale::backward", of "std::vector<Tensor> Scale<float>::backward(Context*) const" or of Rust's symbol for it.
std::string short_function_name(std::string_view name);

// Remembers names, so that a library is read only for addresses that are new.
class NativeNames {
 public:
  void learn(std::span<const Addresses> stacks, DebugInfo& debug_info);
  // These take stacks that have been learnt. One line for each function and its library, to know a cache by.
  std::string whole(const Addresses& stack) const;
  // The few frames that tell most. They begin with the code that wanted the memory, and not with its containers.
  std::vector<NativeFrame> shortened(const Addresses& stack, DebugInfo& debug_info) const;

 private:
  std::map<std::uintptr_t, NativeFrame> frames_;
};

}  // namespace tally::detail
