#include "tally/engine/memory/drivers.h"

#include <sys/mman.h>

#include <cstdlib>

#include "tally/engine/core/unrecorded.h"

namespace tally::detail {

void* MappedDriver::allocate(std::size_t bytes) {
  const Unrecorded own(PassedOver::all);
  // Huge pages need an aligned start, so map one more and trim.
  constexpr std::size_t huge_page = std::size_t{2} << 20;
  void* mapped = mmap(nullptr, bytes + huge_page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return nullptr;  // NOLINT(performance-no-int-to-ptr)
  const std::size_t lead = -reinterpret_cast<std::uintptr_t>(mapped) % huge_page;
  char* data = static_cast<char*>(mapped) + lead;
  if (lead > 0) munmap(mapped, lead);
  munmap(data + bytes, huge_page - lead);
  madvise(data, bytes, MADV_HUGEPAGE);
  return data;
}

void MappedDriver::free(void* data, std::size_t bytes) noexcept { munmap(data, bytes); }

void* HeapDriver::allocate(std::size_t bytes) {
  const Unrecorded own(PassedOver::all);
  void* data = nullptr;
  return posix_memalign(&data, 64, bytes) == 0 ? data : nullptr;
}

void HeapDriver::free(void* data, std::size_t /*bytes*/) noexcept {
  const Unrecorded own(PassedOver::all);
  std::free(data);
}

void* AddressDriver::allocate(std::size_t bytes) {
  // No machine maps more than 256 TiB at once, and these bounds keep the statistics within 64 bits.
  if (bytes > std::uintptr_t{1} << 48 || next_ > std::uintptr_t{1} << 60) return nullptr;
  next_ += bytes;
  return reinterpret_cast<void*>(next_ - bytes);  // NOLINT(performance-no-int-to-ptr)
}

}  // namespace tally::detail
