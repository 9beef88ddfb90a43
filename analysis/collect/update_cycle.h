// A step may run an optimizer only now and then, as when it accumulates gradients, and needs the most memory when it
// does.
#pragma once

#include <cstdint>
#include <functional>
#include <unordered_set>

#include "tally/engine/memory/device.h"

namespace tally::detail {

class UpdateCycle {
 public:
  explicit UpdateCycle(Device device) : device_(device) {}

  // Calls `step` until the parameters on the device have been updated. It throws if their gradients only pile up.
  void run(const std::function<void()>& step);

 private:
  Device device_;
  std::unordered_set<std::uint64_t> untrained_;  // serial numbers of the parameters for which it has waited in vain
};

}  // namespace tally::detail
