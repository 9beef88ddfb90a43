#include "tally/nn/stored.h"

#include "tally/engine/tensor/checks.h"
#include "tally/engine/tensor/impl.h"
#include "tally/nn/construction.h"

namespace tally::detail {

Tensor stored_number(double value) { return full({}, value, {.dtype = DType::f64}); }
Tensor stored_count(std::int64_t value) { return full({}, value, {.dtype = DType::i64}); }

void check_same_names(const std::string& owner, const nn::StateDict& own, const nn::StateDict& given) {
  for (const auto& [name, tensor] : own) {
    if (!given.contains(name) || !given.at(name).defined()) {
      fail("load_state_dict", "expected the state of {}, got one without {}", owner, name);
    }
  }
  for (const auto& [name, tensor] : given) {
    if (!own.contains(name)) fail("load_state_dict", "expected the state of {}, got one with {} too", owner, name);
  }
}

double load_number(const nn::StateDict& state, const std::string& name, double below, double least) {
  check_sizes("load_state_dict", name.c_str(), state.at(name), {});
  const double value = state.at(name).item();
  check_setting("load_state_dict", name.c_str(), value, below, least);
  return value;
}

std::int64_t load_count(const nn::StateDict& state, const std::string& name) {
  constexpr double exact_in_a_double = 0x1p53;
  return static_cast<std::int64_t>(load_number(state, name, exact_in_a_double));
}

}  // namespace tally::detail
