#include "devices.h"

#include <algorithm>

namespace tally::python {

Devices read_devices(Host& host) {
  Devices devices;
  for (const nb::handle each : host.reader.attr("read_devices")()) {
    DeviceMeters& meters = devices[nb::cast<std::string>(each[0])];
    meters.allocated = nb::cast<std::int64_t>(each[1]);
    if (!each[2].is_none()) meters.reserved = nb::cast<std::int64_t>(each[2]);
  }
  return devices;
}

void add_to(detail::Meters& meters, const Devices& devices) {
  for (const auto& [name, device] : devices) {
    if (device.allocated) meters.device = meters.device.value_or(0) + *device.allocated;
    if (device.reserved) meters.device_reserved = meters.device_reserved.value_or(0) + *device.reserved;
  }
}

std::optional<detail::MemoryLimit> limit_of_fullest(const Devices& devices, Host& host) {
  const auto fullest = std::ranges::max_element(devices, {}, [](const auto& each) { return each.second.allocated; });
  if (fullest == devices.end()) return {};
  const auto bytes = nb::cast<std::int64_t>(host.reader.attr("capacity_of")(fullest->first));
  if (bytes == 0) return {};
  return detail::MemoryLimit{fullest->first + "'s", bytes, bytes - fullest->second.allocated.value_or(0)};
}

std::vector<detail::DeviceBalance> balances_of(Devices devices, Walk& walk, std::int64_t step) {
  for (const auto& each : walk.bytes_by_device) devices.try_emplace(each.first);
  std::vector<detail::DeviceBalance> balances;
  for (const auto& [name, meters] : devices) {
    std::map<std::string, std::int64_t> holders;
    for (auto [path, bytes] : walk.bytes_by_device[name]) {
      PathId root = path;
      while (walk.paths[root].parent != no_path) root = walk.paths[root].parent;
      const nb::handle variable = walk.paths[root].name;
      holders[variable.is_valid() && PyUnicode_Check(variable.ptr()) ? text_of(variable) : "running code"] += bytes;
    }
    detail::DeviceBalance balance =
        detail::balance_of_device(name, {holders.begin(), holders.end()}, meters.allocated, meters.reserved);
    balance.step = step;
    if (balance.bytes > 0) balances.push_back(std::move(balance));
  }
  return balances;
}

}  // namespace tally::python
