#include "tally/engine/memory/breakdown.h"

#include <fmt/format.h>

#include <ostream>

#include "tally/engine/core/bytes.h"

namespace tally {
namespace {

std::string sum_text(std::string sum, std::initializer_list<std::pair<const char*, std::int64_t>> parts) {
  for (const auto& [name, bytes] : parts) {
    if (bytes != 0) sum += fmt::format("{}{} {}", sum.empty() ? "" : " + ", name, format_bytes(bytes));
  }
  return sum.empty() ? "" : " = " + sum;
}

}  // namespace

std::string to_string(const MemoryBreakdown& parts) {
  const std::string live = sum_text("", {{"parameters", parts.parameters},
                                         {"gradients", parts.gradients},
                                         {"optimizer state", parts.optimizer_state},
                                         {"saved for backward", parts.saved_for_backward},
                                         {"other tensors", parts.other_tensors},
                                         {"workspace", parts.workspace}});
  const std::string reserved =
      parts.reserved() == parts.live()
          ? ""
          : sum_text("live",
                     {{"rounding", parts.rounding}, {"cache", parts.cache}, {"fragmentation", parts.fragmentation}});
  return fmt::format("live {}{}; reserved {}{}", format_bytes(parts.live()), live, format_bytes(parts.reserved()),
                     reserved);
}

std::ostream& operator<<(std::ostream& out, const MemoryBreakdown& breakdown) { return out << to_string(breakdown); }

}  // namespace tally
