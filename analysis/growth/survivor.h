// What a collector tells the census about an object.
#pragma once

#include <array>
#include <cstdint>

namespace tally::detail {

// An object is a survivor once this many more steps have ended after the one that made it. A batch, or the state that
// one step hands to the next, is gone before then.
inline constexpr std::int64_t survivor_age = 2;

enum class FamilyKind : std::uint8_t {
  tensor,
  storage,
  node,
  other,     // a hook, a leaf's node, or an object of the user's
  swelling,  // not objects, but the bytes that tensors have gained by being made from their smaller selves
};

struct Survivor {
  std::uint64_t id = 0;  // rises in order of birth
  FamilyKind kind = FamilyKind::other;
  bool is_plain = false;   // a tensor with no history, or the storage of one
  std::uint32_t site = 0;  // its place of birth
  std::int64_t bytes = 0;  // of tensor data that it owns
  // Objects are alike if these are equal: any numbers that stand for its type, and then its sizes.
  using Shape = std::array<std::int64_t, 6>;
  Shape shape = {};
};

// The death of a survivor, or of an object from before the loop.
struct Death {
  Survivor object;
  std::uint64_t successor = 0;  // the new object that was stored just before, perhaps in its slot
  bool was_used = false;        // a node that a backward ran in a later step than its own
};

}  // namespace tally::detail
