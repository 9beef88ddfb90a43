// The book-keeping behind the ledger: a list of all live objects, and the heap bytes that the engine owns.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "tally/engine/core/object.h"

namespace tally {
struct Ledger;
}

namespace tally::detail {

class Registry {
 public:
  static void enrol(Object& object, std::size_t size) noexcept;
  // Deletes an object whose count has reached zero, and all that this frees, without recursion.
  static void destroy(Object* object) noexcept;
  // Adds a reference through a weak pointer, unless the object is already dying.
  static bool try_share(Object& object) noexcept;
  static void unshare(Object& object) noexcept;

  static Ledger totals();  // all but the library objects
  static std::uint64_t last_serial() noexcept;
  static std::size_t size_of(const Object& object) noexcept { return object.size_; }
  // A number that the observer may keep on each object.
  static std::atomic<std::uint32_t>& note(const Object& object) noexcept { return object.note_; }
  // Visits live objects, newest first, while `visit` returns true. It must not create or destroy any.
  static void for_each(const std::function<bool(const Object&)>& visit);
};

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
