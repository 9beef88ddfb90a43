#include <algorithm>
#include <array>
#include <numeric>

#include "scenario.h"

namespace scenarios {

extern const Scenario conv_backward, data_parallel, hidden_state, transposed_conv, batchnorm_double_backward,
    accumulated_loss, epoch_total, logged_losses, eval_with_grad, kv_cache, running_statistic, create_graph,
    context_cycle, hook_pile_up, pinned_view, fragmentation, warm_up, checkpointing, validation_peak;

namespace {

// The fewest insertions, deletions and replacements that turn what was typed into any part of the name.
std::size_t distance_to_part(std::string_view typed, std::string_view name) {
  std::vector<std::size_t> row(typed.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  std::size_t best = row.back();
  for (const char letter : name) {
    std::size_t diagonal = row[0];
    for (std::size_t i = 1; i < row.size(); ++i) {
      const std::size_t replaced = diagonal + (std::tolower(static_cast<unsigned char>(typed[i - 1])) != letter);
      diagonal = row[i];
      row[i] = std::min({replaced, row[i] + 1, row[i - 1] + 1});
    }
    best = std::min(best, row.back());
  }
  return best;
}

}  // namespace

std::span<const Scenario* const> catalogue() {
  static constexpr std::array all = {
      &conv_backward,     &data_parallel, &hidden_state,  &transposed_conv, &batchnorm_double_backward,
      &accumulated_loss,  &epoch_total,   &logged_losses, &eval_with_grad,  &kv_cache,
      &running_statistic, &create_graph,  &context_cycle, &hook_pile_up,    &pinned_view,
      &fragmentation,     &warm_up,       &checkpointing, &validation_peak};
  return all;
}

const Scenario& find_scenario(const std::string& name) {
  for (const Scenario* scenario : catalogue()) {
    if (scenario->name == name) return *scenario;
  }
  const auto distance = [&](const Scenario* scenario) { return distance_to_part(name, scenario->name); };
  const Scenario* nearest = std::ranges::min(catalogue(), {}, distance);
  const std::string hint =
      3 * distance(nearest) < name.size() ? "Did you mean " + std::string(nearest->name) + "? " : "";
  throw Error("[run] expected a scenario's name, got \"" + name + "\". " + hint + "`tally list` has them all");
}

}  // namespace scenarios
