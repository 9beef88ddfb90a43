// Addresses that are set aside, with no memory behind them, so that there is room for a last report when the script has
// met its `ulimit -v`.
#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <utility>

namespace tally::python {

class Reserve {
 public:
  Reserve() = default;
  ~Reserve() { release(); }
  Reserve(const Reserve&) = delete;
  Reserve& operator=(const Reserve&) = delete;

  void release() {
    if (pages_ != MAP_FAILED) munmap(std::exchange(pages_, MAP_FAILED), bytes);
  }

 private:
  static constexpr std::size_t bytes = 16 << 20;
  void* pages_ = mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
};

}  // namespace tally::python
