#include "tally/engine/memory/device.h"

#include <array>
#include <charconv>
#include <ostream>

#include "tally/engine/core/fail.h"

namespace tally {
namespace {
constexpr std::array<std::string_view, 3> device_type_names = {"cpu", "cuda", "meta"};
}

Device::Device(DeviceType type, int index) : type_(type), index_(static_cast<std::uint8_t>(index)) {
  if (index < 0 || index >= max_count) {
    detail::fail("Device", "expected an index from 0 to {}, got {}", max_count - 1, index);
  }
}

Device::Device(std::string_view name) {
  const std::size_t colon = name.find(':');
  const std::string_view digits = colon == name.npos ? "0" : name.substr(colon + 1);
  int index = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), index);
  for (std::size_t type = 0; type < device_type_names.size(); ++type) {
    if (name.substr(0, colon) == device_type_names[type] && error == std::errc() && end == digits.end()) {
      *this = Device(static_cast<DeviceType>(type), index);
      return;
    }
  }
  detail::fail("Device", "expected cpu, cuda or meta, with an optional :N, got \"{}\"", name);
}

std::string to_string(Device device) {
  const std::string_view type = device_type_names[static_cast<std::size_t>(device.type())];
  const bool numbered = device.index() > 0 || device.type() == DeviceType::cuda;
  return numbered ? fmt::format("{}:{}", type, device.index()) : std::string(type);
}

std::ostream& operator<<(std::ostream& out, Device device) { return out << to_string(device); }

}  // namespace tally
