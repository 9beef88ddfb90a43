#include "tally/analysis/report/balance.h"

#include "tally/engine/core/bytes.h"
#include "tally/engine/core/fail.h"

namespace tally::detail {

std::string rate_in_words(double bytes_a_step, std::int64_t every) {
  const std::string amount = format_bytes(bytes_a_step * static_cast<double>(every));
  return every > 1 ? text("{} every {} steps", amount, every) : amount + " a step";
}

std::string to_string(const Forecast& forecast) {
  double amount = forecast.seconds;
  const char* unit = "seconds";
  for (const auto& [larger, size] : {std::pair("minutes", 60.0), std::pair("hours", 60.0), std::pair("days", 24.0)}) {
    if (amount < 2 * size) break;
    amount /= size;
    unit = larger;
  }
  return text("at this rate it fills {} at step {}, in {:.0f} {}", forecast.limit, forecast.step, std::max(amount, 2.0),
              unit);
}

std::string to_string(const Resident& resident) {
  constexpr std::int64_t least_rise = 1 << 20;
  std::string lines = "  resident " + format_bytes(resident.bytes);
  for (const auto& part : resident.parts)
    lines += text(" {} {} {}", &part == resident.parts.data() ? '=' : '+', part.first, format_bytes(part.second));
  if (resident.rise < least_rise) return lines + "\n";
  lines += text("\n  from step {} to {} it rose by {} =", resident.since, resident.step, format_bytes(resident.rise));
  for (const auto& [kind, bytes] : {std::pair("findings", resident.found), std::pair("harmless", resident.harmless),
                                    std::pair("free but not returned", resident.freed)}) {
    if (bytes > 0) lines += text(" {} {} +", kind, format_bytes(bytes));
  }
  return lines + text(" unexplained {}\n", format_bytes(resident.unexplained));
}

}  // namespace tally::detail
