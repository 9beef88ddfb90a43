// Where a watched process's memory is, and where it is going.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace tally::detail {

struct Resident {
  std::int64_t bytes = 0;
  std::optional<std::int64_t> peak_bytes = {};
  std::int64_t step = 0;
  std::vector<std::pair<std::string, std::int64_t>> parts = {};  // which add up to `bytes`
  // Since the warm-up: the rise is the sum of the other four. `freed` is malloc's, and not given back.
  std::int64_t since = 0, rise = 0, found = 0, harmless = 0, freed = 0, unexplained = 0;
};

// What one device's allocator has reserved.
struct DeviceBalance {
  std::string name = {};
  std::int64_t bytes = 0;
  std::vector<std::pair<std::string, std::int64_t>> parts = {};  // which add up to `bytes`
  std::int64_t step = 0;
};
// `holders` are the variables that reach its tensors. A meter that cannot be read is absent.
DeviceBalance balance_of_device(std::string name, std::vector<std::pair<std::string, std::int64_t>> holders,
                                std::optional<std::int64_t> allocated, std::optional<std::int64_t> reserved);

// When the growth will meet a limit.
struct Forecast {
  std::string limit = {};
  std::int64_t step = 0;
  double seconds = 0;  // from the report
};

struct Balance {
  double bytes_a_step = 0;  // of all findings
  std::int64_t every = 1;   // steps, where the growth is rare
  std::optional<Resident> resident = {};
  std::optional<Forecast> forecast = {};
  std::string process = {};  // that the figures are of, unless it is the script's own
  std::vector<DeviceBalance> devices = {};
};

// "8 MiB every 25 steps", or "2.5 KiB a step".
std::string rate_in_words(double bytes_a_step, std::int64_t every = 1);
std::string to_string(const Forecast& forecast);
std::string to_string(const Resident& resident);  // whole lines, indented
std::string to_string(const DeviceBalance& device);

}  // namespace tally::detail
