#include "tally/analysis/collect/heap.h"

#include <malloc.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstdlib>

#include "tally/analysis/process/meters.h"
#include "tally/engine/core/ledger.h"
#include "tally/engine/core/library_counts.h"

// Present only when a sanitizer has replaced malloc.
extern "C" [[gnu::weak]] std::size_t __sanitizer_get_current_allocated_bytes();

namespace tally::detail {
namespace {

// glibc counts the chunks in a thread's cache as in use, so a cache that is filling looks like a leak. A full one
// is constant. The kernels' own threads never allocate.
void fill_thread_cache() {
  constexpr std::size_t most_in_a_bin = 16;  // 7 before glibc 2.43
  for (std::size_t size = 24; size <= 1032; size += 16) {
    // malloc sometimes hands out a larger chunk than was asked for, which would return to another bin.
    std::array<void*, 64> chunks = {};
    for (std::size_t taken = 0, exact = 0; exact <= most_in_a_bin && taken < chunks.size(); ++taken) {
      chunks[taken] = std::malloc(size);
      exact += malloc_usable_size(chunks[taken]) == size;
    }
    for (void* chunk : chunks) std::free(chunk);
  }
}

constinit std::atomic<std::int64_t> own_bytes = 0;
// The lesser of two leaves out a reading that the scheduler interrupted.
constinit std::atomic<std::int64_t> last_nanoseconds = 0, previous_nanoseconds = 0;

}  // namespace

std::optional<std::int64_t> foreign_heap_bytes() {
  static const bool readable = read_heap().has_value();
  if (!readable) return std::nullopt;
  library_counts().read_heap = [] { return foreign_heap_bytes().value_or(0); };
  if (!__sanitizer_get_current_allocated_bytes) fill_thread_cache();
  const auto start = std::chrono::steady_clock::now();
  const std::int64_t bytes = read_heap().value_or(HeapReading()).used;
  previous_nanoseconds =
      last_nanoseconds.exchange(std::chrono::nanoseconds(std::chrono::steady_clock::now() - start).count());
  const Ledger books = ledger();
  return bytes - books.heap_bytes - books.library.heap_bytes - own_bytes;
}

std::chrono::nanoseconds heap_reading_time() {
  constexpr std::chrono::microseconds filling_the_caches(20);
  return filling_the_caches + std::chrono::nanoseconds(std::min(last_nanoseconds.load(), previous_nanoseconds.load()));
}

void discount_heap_of(const std::function<void()>& work) {
  const std::int64_t before = foreign_heap_bytes().value_or(0);
  work();
  own_bytes += foreign_heap_bytes().value_or(0) - before;
}

bool HeapSchedule::has_time_for(int readings) const {
  // Readings may take this long, and this share of the run besides.
  constexpr std::chrono::milliseconds allowance(100);
  constexpr int one_part_in = 100;
  return spent_ + readings * heap_reading_time() <= allowance + (Clock::now() - started_) / one_part_in;
}

bool HeapSchedule::is_due(std::int64_t step) const {
  constexpr std::int64_t per_doubling = 32;  // of the run
  constexpr std::int64_t longest_wait = 4;   // one part in this many of the steps so far, however slow a reading is
  const auto stride = static_cast<std::int64_t>(
      std::bit_floor(static_cast<std::uint64_t>(std::max<std::int64_t>(step / per_doubling, 1))));
  return step % stride == 0 && (step - last_step_ > last_step_ / longest_wait || has_time_for(1));
}

std::optional<std::int64_t> HeapSchedule::read(std::int64_t step) {
  last_step_ = step;
  const std::optional<std::int64_t> bytes = foreign_heap_bytes();
  spent_ += heap_reading_time();
  return bytes;
}

void HeapSchedule::discount_if_cheap(const std::function<void()>& work) {
  constexpr int reserve = 32;  // readings, which the verdict needs more
  if (!has_time_for(reserve)) return work();
  discount_heap_of(work);
  spent_ += 2 * heap_reading_time();
}

}  // namespace tally::detail
