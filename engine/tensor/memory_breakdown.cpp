// Finds the role of each live storage from the tensors that hold it.
#include <algorithm>
#include <array>
#include <unordered_map>

#include "tally/engine/core/ledger.h"
#include "tally/engine/memory/breakdown.h"
#include "tally/engine/tensor/impl.h"

namespace tally {
namespace {

// In order of precedence. A storage that no tensor claims can only be held by a node.
enum Role : std::uint8_t { as_parameter, as_gradient, as_optimizer_state, as_other, as_saved };

std::array<std::int64_t, 5> bytes_by_role(std::optional<Device> device) {
  struct Claim {
    Role role = as_saved;
    std::size_t bytes = 0;
  };
  std::unordered_map<const detail::Storage*, Claim> claims;
  const auto claim = [&](const detail::Storage& storage, Role role) {
    if (device && storage.device() != *device) return;
    Claim& entry = claims[&storage.owner()];
    entry = {std::min(entry.role, role), storage.owner().owned_bytes()};
  };
  const std::lock_guard guard(detail::elements_lock);
  detail::Registry::for_each([&](const Object& object) {
    if (object.kind() == ObjectKind::storage) {
      const auto& storage = static_cast<const detail::Storage&>(object);
      claim(storage, storage.is_optimizer_state ? as_optimizer_state : as_saved);
    } else if (object.kind() == ObjectKind::tensor) {
      const auto& tensor = static_cast<const detail::TensorImpl&>(object);
      claim(*tensor.storage, tensor.is_parameter ? as_parameter : tensor.is_gradient ? as_gradient : as_other);
    }
    return true;
  });
  std::array<std::int64_t, 5> totals = {};
  for (const auto& [storage, entry] : claims) totals[entry.role] += static_cast<std::int64_t>(entry.bytes);
  return totals;
}

}  // namespace

MemoryBreakdown memory_breakdown(std::optional<Device> device) {
  const auto bytes = bytes_by_role(device);
  MemoryBreakdown parts = {.parameters = bytes[as_parameter],
                           .gradients = bytes[as_gradient],
                           .optimizer_state = bytes[as_optimizer_state],
                           .other_tensors = bytes[as_other],
                           .saved_for_backward = bytes[as_saved],
                           .graph_host_bytes = ledger()[ObjectKind::node].bytes};
  parts.workspace = -parts.live();
  for (const Device each : device ? std::vector{*device} : devices_in_use()) {
    const MemoryStats stats = memory_stats(each);
    parts.workspace += stats.requested_bytes.current;
    parts.rounding += stats.allocated_bytes.current - stats.requested_bytes.current;
    parts.fragmentation += stats.inactive_split_bytes;
    parts.cache += stats.reserved_bytes.current - stats.allocated_bytes.current - stats.inactive_split_bytes;
  }
  return parts;
}

}  // namespace tally
