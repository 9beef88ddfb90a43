// Containers whose heap blocks are on the ledger.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

namespace tally::detail {

// Enters `count` heap blocks (negative when freed) of `bytes` each, so that they are not taken for a foreign leak.
void count_heap_blocks(std::size_t bytes, std::int64_t count) noexcept;

// The allocator of the engine's own containers.
template <class T>
struct Tallied {
  using value_type = T;

  Tallied() = default;
  template <class U>
  Tallied(const Tallied<U>& /*other*/) {}

  T* allocate(std::size_t count) {
    T* data = std::allocator<T>().allocate(count);
    count_heap_blocks(count * item_bytes, 1);
    return data;
  }
  void deallocate(T* data, std::size_t count) noexcept {
    count_heap_blocks(count * item_bytes, -1);
    std::allocator<T>().deallocate(data, count);
  }
  friend bool operator==(Tallied /*a*/, Tallied /*b*/) { return true; }

 private:
  static constexpr std::size_t item_bytes = sizeof(T);  // NOLINT(bugprone-sizeof-expression): T may be a pointer
};

template <class T>
using Vector = std::vector<T, Tallied<T>>;

}  // namespace tally::detail
