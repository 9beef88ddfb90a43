// Memory straight from the kernel, so that our own tables leave no mark on the heap that we measure.
#pragma once

#include <sys/mman.h>

#include <cstdint>
#include <memory_resource>

#include "tally/engine/core/unrecorded.h"

namespace tally::detail {

class Pages final : public std::pmr::memory_resource {
 public:
  // If it is `counted`, each page is resident at once, and bytes() is then exactly its part of that meter.
  explicit Pages(bool is_counted = false) : flags_(MAP_PRIVATE | MAP_ANONYMOUS | (is_counted ? MAP_POPULATE : 0)) {}
  std::int64_t bytes() const { return bytes_; }

 private:
  void* do_allocate(std::size_t bytes, std::size_t /*alignment*/) override {
    const Unrecorded own(PassedOver::all);
    void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, flags_, -1, 0);
    if (pages == MAP_FAILED) throw std::bad_alloc();
    bytes_ += static_cast<std::int64_t>(bytes);
    return pages;
  }
  void do_deallocate(void* pages, std::size_t bytes, std::size_t /*alignment*/) override {
    const Unrecorded own(PassedOver::all);
    munmap(pages, bytes);
    bytes_ -= static_cast<std::int64_t>(bytes);
  }
  bool do_is_equal(const memory_resource& other) const noexcept override { return this == &other; }

  int flags_;
  std::int64_t bytes_ = 0;
};

// For tables that last.
struct OwnMemory {
  Pages pages{true};
  std::pmr::unsynchronized_pool_resource pool{{.max_blocks_per_chunk = 4096}, &pages};
};

}  // namespace tally::detail
