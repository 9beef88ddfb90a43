#include "tally/analysis/process/meters.h"

#include <malloc.h>
#include <sys/resource.h>

#include <cstdlib>
#include <fstream>

#include "tally/analysis/process/kernel_table.h"

// Present only when a sanitizer has replaced malloc.
extern "C" [[gnu::weak]] std::size_t __sanitizer_get_current_allocated_bytes();

namespace tally::detail {
namespace {

Meters::Reading count_descriptors() {
  std::error_code error;
  std::int64_t count = -1;  // for the listing's own
  for (std::filesystem::directory_iterator each("/proc/self/fd", error), end; !error && each != end;
       each.increment(error))
    ++count;
  return error ? Meters::Reading() : count;
}

HeapReading malloc_totals() {
  if (__sanitizer_get_current_allocated_bytes)
    return {static_cast<std::int64_t>(__sanitizer_get_current_allocated_bytes())};
#if defined(__GLIBC__) && (__GLIBC__ > 2 || __GLIBC_MINOR__ >= 33)
  const struct mallinfo2 info = mallinfo2();
  return {static_cast<std::int64_t>(info.uordblks + info.hblkhd), static_cast<std::int64_t>(info.fordblks),
          static_cast<std::int64_t>(info.ordblks + info.smblks)};
#else
  return {};
#endif
}

// A reading that misses a known allocation would pass every leak.
bool heap_is_readable() {
  constexpr std::int64_t probe_bytes = 100'000;
  for (int attempt = 0; attempt < 3; ++attempt) {  // another thread may free as much meanwhile
    const std::int64_t before = malloc_totals().used;
    void* volatile probe = std::malloc(probe_bytes);
    const std::int64_t seen = malloc_totals().used - before;
    std::free(probe);
    if (seen >= probe_bytes) return true;
  }
  return false;
}

}  // namespace

std::optional<HeapReading> read_heap() {
  static const bool readable = heap_is_readable();
  return readable ? std::optional(malloc_totals()) : std::nullopt;
}

Meters read_meters() {
  Meters meters;
  if (const auto heap = read_heap())
    meters = {.heap_used = heap->used, .heap_free = heap->free, .free_chunks = heap->free_chunks};
  const KernelTable status("/proc/self/status");
  // A sandbox's kernel may give only the total.
  meters.mapped_files = status["RssFile:"];
  if (const auto total = status["VmRSS:"]) meters.resident = *total - meters.mapped_files.value_or(0);
  meters.peak_resident = status["VmHWM:"];
  meters.descriptors = count_descriptors();
  return meters;
}

std::optional<MemoryLimit> nearest_limit(const std::filesystem::path& root) {
  std::optional<MemoryLimit> nearest;
  const auto consider = [&](const char* name, Meters::Reading bytes, Meters::Reading used) {
    if (bytes && used && (!nearest || *bytes - *used < nearest->room)) nearest = {name, *bytes, *bytes - *used};
  };
  const KernelTable machine(root / "proc/meminfo"), status(root / "proc/self/status");
  if (const auto total = machine["MemTotal:"], available = machine["MemAvailable:"]; total && available)
    consider("the machine's", total, *total - *available);

  // Any group above ours may have the limit. Cached files give way, so they are not counted as used.
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const bool is_unified = line.starts_with("0::");
    if (!is_unified && line.find(":memory:") == std::string::npos) continue;
    const std::filesystem::path top = root / (is_unified ? "sys/fs/cgroup" : "sys/fs/cgroup/memory");
    for (std::filesystem::path group = line.substr(line.find(":/") + 1);; group = group.parent_path()) {
      const std::filesystem::path folder = top / group.relative_path();
      const KernelTable use(folder / "memory.stat");
      if (const auto own = use[is_unified ? "anon " : "total_rss "]) {
        consider("the container's", KernelTable(folder / (is_unified ? "memory.max" : "memory.limit_in_bytes"))[""],
                 *own + use[is_unified ? "shmem " : "total_shmem "].value_or(0));
      }
      if (!group.has_relative_path()) break;
    }
  }

  for (const auto& [resource, field] : {std::pair(RLIMIT_AS, "VmSize:"), std::pair(RLIMIT_DATA, "VmData:")}) {
    if (rlimit limit = {}; getrlimit(resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY)
      consider("its ulimit of", static_cast<std::int64_t>(limit.rlim_cur), status[field]);
  }
  return nearest;
}

}  // namespace tally::detail
