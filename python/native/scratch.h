// Memory for one walk. It is mapped and unmapped whole, so the walk leaves no holes in the heap that it measures.
#pragma once

#include <array>
#include <bitset>
#include <cstdint>
#include <memory_resource>
#include <unordered_map>

#include "tally/analysis/process/pages.h"

namespace tally::python {

struct Scratch {
  detail::Pages pages;
  std::pmr::monotonic_buffer_resource runs{1 << 20, &pages};
  std::pmr::unsynchronized_pool_resource pool{&runs};
};

// One bit for each address at which an object can begin.
class AddressSet {
 public:
  explicit AddressSet(Scratch& scratch) : regions_(&scratch.pool) {}

  // Returns whether it is new.
  bool insert(const void* object) {
    auto bit = bit_of(object);
    return !bit && (bit = true);
  }
  bool contains(const void* object) { return bit_of(object); }

 private:
  static constexpr std::uintptr_t alignment = 16, bits = 4096;
  using Region = std::bitset<bits>;

  Region::reference bit_of(const void* object) {
    const std::uintptr_t index = reinterpret_cast<std::uintptr_t>(object) / alignment;
    auto& [number, region] = recent_[index / bits % recent_.size()];
    if (!region || number != index / bits) region = &regions_[number = index / bits];
    return (*region)[index % bits];
  }

  std::pmr::unordered_map<std::uintptr_t, Region> regions_;
  std::array<std::pair<std::uintptr_t, Region*>, 256> recent_ = {};
};

}  // namespace tally::python
