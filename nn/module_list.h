#pragma once

#include <concepts>
#include <string>
#include <vector>

#include "tally/nn/module.h"

namespace tally {
namespace detail {
void check_module_index(const char* container, std::size_t index, std::size_t size);
}

namespace nn {

// Modules of one type, named "0", "1" and so on, for their owner to call as it likes. Sequential holds mixed layers.
template <std::derived_from<Module> M>
class ModuleList : public Module {
 public:
  ModuleList() = default;
  ModuleList(std::initializer_list<M> modules) : modules_(modules) {}

  void push_back(M module) { modules_.push_back(std::move(module)); }
  std::size_t size() const { return modules_.size(); }
  M& operator[](std::size_t index) { return modules_[checked(index)]; }
  const M& operator[](std::size_t index) const { return modules_[checked(index)]; }
  auto begin() { return modules_.begin(); }
  auto end() { return modules_.end(); }
  auto begin() const { return modules_.begin(); }
  auto end() const { return modules_.end(); }

  void visit(Visitor& visitor) override {
    for (std::size_t i = 0; i < size(); ++i) visitor.module(std::to_string(i), modules_[i]);
  }

 private:
  std::size_t checked(std::size_t index) const {
    detail::check_module_index("ModuleList", index, size());
    return index;
  }

  std::vector<M> modules_;
};

}  // namespace nn
}  // namespace tally
