// The meters of the devices that a script has started, and who holds their memory.
#pragma once

#include "tally/analysis/report/balance.h"
#include "walk.h"

namespace tally::python {

struct DeviceMeters {
  std::optional<std::int64_t> allocated = {}, reserved = {};
};
using Devices = std::map<std::string, DeviceMeters>;

Devices read_devices(Host& host);
void add_to(detail::Meters& meters, const Devices& devices);
std::optional<detail::MemoryLimit> limit_of_fullest(const Devices& devices, Host& host);
std::vector<detail::DeviceBalance> balances_of(Devices devices, Walk& walk, std::int64_t step);

}  // namespace tally::python
