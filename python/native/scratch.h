// Memory for one walk. It is mapped and unmapped whole, so the walk leaves no holes in the heap that it measures.
#pragma once

#include <sys/mman.h>

#include <array>
#include <bitset>
#include <cstdint>
#include <memory_resource>
#include <unordered_map>

namespace tally::python {

class Pages : public std::pmr::memory_resource {
  void* do_allocate(std::size_t bytes, std::size_t /*alignment*/) override {
    void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED) throw std::bad_alloc();
    return pages;
  }
  void do_deallocate(void* pages, std::size_t bytes, std::size_t /*alignment*/) override { munmap(pages, bytes); }
  bool do_is_equal(const memory_resource& other) const noexcept override { return this == &other; }
};

struct Scratch {
  Pages pages;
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
