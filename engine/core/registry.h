// The book-keeping behind the ledger: a list of all live objects.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

#include "tally/engine/core/object.h"
#include "tally/engine/core/tallied.h"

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
  // What the observer may keep on each object.
  static Notes& notes(const Object& object) noexcept { return object.notes_; }
  static std::atomic<std::uint8_t>& flags(const Object& object) noexcept { return object.flags_; }
  // Visits live objects, newest first, while `visit` returns true. It must not create or destroy any.
  static void for_each(const std::function<bool(const Object&)>& visit);
};

}  // namespace tally::detail
