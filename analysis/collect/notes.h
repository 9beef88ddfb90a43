// What the tracer writes on each object, in the few bytes that the engine sets aside for an observer.
#pragma once

#include <unordered_map>

#include "tally/analysis/collect/stacks.h"
#include "tally/engine/core/registry.h"

namespace tally::detail {

// The tracer's tables are tallied, so that they do not look like a leak in the heap.
template <class Key, class Value>
using Table = std::unordered_map<Key, Value, std::hash<Key>, std::equal_to<>, Tallied<std::pair<const Key, Value>>>;

// 0 if nothing was watching.
inline StackId birthplace(const Object& object) {
  return Registry::notes(object).first.load(std::memory_order_relaxed);
}
inline void set_birthplace(const Object& object, StackId stack) {
  Registry::notes(object).first.store(stack, std::memory_order_relaxed);
}

// Of a node or a storage, the holder that carried it into a later step. Of a tensor or a user's object, where its
// reference was released, or where a later step gave it new history in place.
inline StackId blamed_site(const Object& object) {
  return Registry::notes(object).second.load(std::memory_order_relaxed);
}
inline void set_blamed_site(const Object& object, StackId stack) {
  Registry::notes(object).second.store(stack, std::memory_order_relaxed);
}

// The first three let most events end without a look into any table.
enum class Flag : std::uint8_t {
  has_records = 1,        // a handle to it has been recorded
  has_local_records = 2,  // also one that is a short-lived local
  has_lineage = 4,
  ran_later = 8,  // a backward ran this node in a later step than its own
};

inline bool has_flag(const Object* object, Flag flag) {
  return object && (Registry::flags(*object).load(std::memory_order_relaxed) & static_cast<std::uint8_t>(flag)) != 0;
}
inline void set_flag(const Object& object, Flag flag) {
  if (!has_flag(&object, flag))
    Registry::flags(object).fetch_or(static_cast<std::uint8_t>(flag), std::memory_order_relaxed);
}

}  // namespace tally::detail
