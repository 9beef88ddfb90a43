#pragma once

#include <sys/uio.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdint>

namespace tally::detail {

// Reads this process's memory through the kernel, since a block may be protected, or freed where no hook could hear.
template <std::size_t Count>
bool read_words(const std::array<std::uintptr_t, Count>& addresses, std::array<std::uint64_t, Count>& words) {
  std::array<iovec, Count> from = {};
  for (std::size_t i = 0; i < Count; ++i)
    from[i] = {reinterpret_cast<void*>(addresses[i]), sizeof(words[0])};  // NOLINT(performance-no-int-to-ptr)
  const iovec into = {words.data(), sizeof(words)};
  const int programs_error = errno;
  const bool is_read = process_vm_readv(getpid(), &into, 1, from.data(), Count, 0) == sizeof(words);
  errno = programs_error;
  return is_read;
}

}  // namespace tally::detail
