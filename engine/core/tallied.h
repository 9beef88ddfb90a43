// Containers whose heap blocks are on the ledger.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

namespace tally::detail {

// Blocks that the ledger counts, and that a growth check does not take for a foreign leak.
void* take_tallied_block(std::size_t bytes);
void return_tallied_block(void* block, std::size_t bytes) noexcept;

// The allocator of the engine's own containers.
template <class T>
struct Tallied {
  using value_type = T;

  Tallied() = default;
  template <class U>
  Tallied(const Tallied<U>& /*other*/) {}

  T* allocate(std::size_t count) {
    static_assert(alignof(T) <= __STDCPP_DEFAULT_NEW_ALIGNMENT__);
    return static_cast<T*>(take_tallied_block(count * item_bytes));
  }
  void deallocate(T* data, std::size_t count) noexcept { return_tallied_block(data, count * item_bytes); }
  friend bool operator==(Tallied /*a*/, Tallied /*b*/) { return true; }

 private:
  static constexpr std::size_t item_bytes = sizeof(T);  // NOLINT(bugprone-sizeof-expression): T may be a pointer
};

template <class T>
using Vector = std::vector<T, Tallied<T>>;

}  // namespace tally::detail
