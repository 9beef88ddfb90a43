#include "tally/analysis/report/balance.h"

#include <algorithm>

#include "tally/engine/core/bytes.h"
#include "tally/engine/core/fail.h"

namespace tally::detail {

namespace {

std::string sum_in_words(const std::string& what, std::int64_t bytes,
                         const std::vector<std::pair<std::string, std::int64_t>>& parts) {
  std::string line = text("  {} {}", what, format_bytes(bytes));
  for (const auto& part : parts)
    line += text(" {} {} {}", &part == parts.data() ? '=' : '+', part.first, format_bytes(part.second));
  return line;
}

}  // namespace

DeviceBalance balance_of_device(std::string name, std::vector<std::pair<std::string, std::int64_t>> holders,
                                std::optional<std::int64_t> allocated, std::optional<std::int64_t> reserved) {
  constexpr std::size_t most_holders = 3;
  std::ranges::stable_sort(holders, std::greater(), [](const auto& each) { return each.second; });
  DeviceBalance balance = {std::move(name)};
  for (auto& [holder, bytes] : holders) {
    if (balance.parts.size() < most_holders)
      balance.parts.emplace_back(std::move(holder), 0);
    else if (balance.parts.size() == most_holders)
      balance.parts.emplace_back("other variables", 0);
    balance.parts.back().second += bytes;
    balance.bytes += bytes;
  }
  for (const auto& [kind, total] : {std::pair("libraries and rounding", allocated), std::pair("cache", reserved)}) {
    if (total > balance.bytes) balance.parts.emplace_back(kind, *total - balance.bytes);
    balance.bytes = std::max(balance.bytes, total.value_or(0));
  }
  return balance;
}

std::string to_string(const DeviceBalance& device) {
  return sum_in_words(device.name, device.bytes, device.parts) + text(", at step {}\n", device.step);
}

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
  std::string lines = sum_in_words("resident", resident.bytes, resident.parts);
  if (resident.rise < least_rise) return lines + "\n";
  lines += text("\n  from step {} to {} it rose by {} =", resident.since, resident.step, format_bytes(resident.rise));
  for (const auto& [kind, bytes] : {std::pair("findings", resident.found), std::pair("harmless", resident.harmless),
                                    std::pair("free but not returned", resident.freed)}) {
    if (bytes > 0) lines += text(" {} {} +", kind, format_bytes(bytes));
  }
  return lines + text(" unexplained {}\n", format_bytes(resident.unexplained));
}

}  // namespace tally::detail
