#pragma once

#include <cstdint>
#include <iosfwd>
#include <optional>
#include <string>

#include "tally/engine/memory/device.h"

namespace tally {

// Every reserved byte, under one name. Shared storage counts once, under the first name that fits it.
struct MemoryBreakdown {
  std::int64_t parameters = 0;  // leaves that require grad or did, and modules' other parameters
  std::int64_t gradients = 0;
  std::int64_t optimizer_state = 0;
  std::int64_t other_tensors = 0;
  std::int64_t saved_for_backward = 0;  // held by the graph alone
  std::int64_t workspace = 0;           // of kernels that are running

  std::int64_t rounding = 0;       // blocks are larger than what was asked for
  std::int64_t cache = 0;          // free segments, which empty_cache() would return
  std::int64_t fragmentation = 0;  // free parts of segments that are in use

  std::int64_t graph_host_bytes = 0;  // the nodes themselves, of all devices, which are no part of the above

  std::int64_t live() const {
    return parameters + gradients + optimizer_state + other_tensors + saved_for_backward + workspace;
  }
  std::int64_t reserved() const { return live() + rounding + cache + fragmentation; }
};

// Of one device, or summed over all. Only tensors know their roles, so tensor/ defines it.
MemoryBreakdown memory_breakdown(std::optional<Device> device = {});

// Whether an allocator's cache is to blame for refusing a request: enough was unused in all, and a tenth of the device
// was `pinned` in its segments. With less to win, a remedy only moves the failure a little later.
inline bool is_fragmentation(std::int64_t asked, std::int64_t reserved, std::int64_t pinned, std::int64_t unreserved) {
  return asked - unreserved <= pinned && pinned >= reserved / 10 + unreserved / 10 && pinned > 0;
}

// "live 62.5 MiB = parameters 28.1 MiB + ...; reserved 85.3 MiB = live + cache 22.8 MiB"
std::string to_string(const MemoryBreakdown& breakdown);
std::ostream& operator<<(std::ostream& out, const MemoryBreakdown& breakdown);

}  // namespace tally
