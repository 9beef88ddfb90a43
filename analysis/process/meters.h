// Totals of this process that need no walk. A meter that cannot be read is absent, and never zero.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

namespace tally::detail {

struct Meters {
  using Reading = std::optional<std::int64_t>;

  Reading resident = {};       // anonymous and shared pages, which the kernel cannot drop
  Reading mapped_files = {};   // resident too, and mostly code
  Reading peak_resident = {};  // of both
  Reading heap_used = {}, heap_free = {}, free_chunks = {};
  Reading descriptors = {};
  // A collector adds these.
  Reading blocks = {};   // of Python's own allocator
  Reading tensors = {};  // Python objects
  Reading device = {};   // allocated bytes, over all devices
  Reading device_reserved = {};
};

Meters read_meters();

struct HeapReading {
  std::int64_t used = 0, free = 0;
  std::int64_t free_chunks = 0;  // a reading visits each
};
// Absent under an allocator that keeps no such totals, as valgrind's or jemalloc.
std::optional<HeapReading> read_heap();

// The limit that the process would meet first, if it went on growing.
struct MemoryLimit {
  std::string name = {};
  std::int64_t bytes = 0;
  std::int64_t room = 0;  // how much more fits
};
// `root` has the system's proc/ and sys/.
std::optional<MemoryLimit> nearest_limit(const std::filesystem::path& root = "/");

}  // namespace tally::detail
