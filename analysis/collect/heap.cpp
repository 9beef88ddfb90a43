#include "tally/analysis/collect/heap.h"

#include <malloc.h>

#include <array>
#include <cstdlib>

#include "tally/engine/core/ledger.h"
#include "tally/kernels/cpu/cpu.h"

// Present only when a sanitizer has replaced malloc.
extern "C" [[gnu::weak]] std::size_t __sanitizer_get_current_allocated_bytes();

namespace tally::detail {
namespace {

std::int64_t read_heap() {
  if (__sanitizer_get_current_allocated_bytes)
    return static_cast<std::int64_t>(__sanitizer_get_current_allocated_bytes());
#if defined(__GLIBC__) && (__GLIBC__ > 2 || __GLIBC_MINOR__ >= 33)
  const struct mallinfo2 info = mallinfo2();
  return static_cast<std::int64_t>(info.uordblks + info.hblkhd);
#else
  return 0;
#endif
}

// glibc counts the chunks in a thread's cache as in use, so a cache that is filling looks like a leak. A full one
// is constant.
void fill_thread_cache() {
  for (std::size_t size = 24; size <= 1032; size += 16) {
    // malloc sometimes hands out a larger chunk than was asked for, which would return to another bin.
    std::array<void*, 64> chunks = {};
    for (std::size_t taken = 0, exact = 0; exact < 8 && taken < chunks.size(); ++taken) {
      chunks[taken] = std::malloc(size);
      exact += malloc_usable_size(chunks[taken]) == size;
    }
    for (void* chunk : chunks) std::free(chunk);
  }
}

// A reading that misses a known allocation would pass every leak.
bool heap_is_readable() {
  constexpr std::int64_t probe_bytes = 100'000;
  for (int attempt = 0; attempt < 3; ++attempt) {  // another thread may free as much meanwhile
    const std::int64_t before = read_heap();
    void* volatile probe = std::malloc(probe_bytes);
    const std::int64_t seen = read_heap() - before;
    std::free(probe);
    if (seen >= probe_bytes) return true;
  }
  return false;
}

}  // namespace

std::optional<std::int64_t> foreign_heap_bytes() {
  static const bool readable = heap_is_readable();
  if (!readable) return std::nullopt;
  kernels::cpu::on_every_thread(fill_thread_cache);
  return read_heap() - ledger().heap_bytes;
}

}  // namespace tally::detail
