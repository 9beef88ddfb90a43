// Libraries' caches that are bounded, or end with their request.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace tally::detail {

struct Recording;

struct KnownCache {
  const char* pattern;  // of the way to it, in which each edge reads "/scope.name:type"
  const char* what;
  const char* bound;  // and how to lower it
};

// The cache that this path is in, if any. A path that keeps many caches is in none.
const KnownCache* known_cache_of(const Recording& recording, std::uint32_t holder);

struct NativeCache {
  // Its blocks are allocated under a function with one of these in its name. After a ^, by that function itself.
  std::array<const char*, 4> frames;
  const char* what;
  const char* bound;        // and how to lower it; null if it is not worth a note
  std::int64_t most_bytes;  // far more than it takes when it is full, so that more is a leak in the same library
  bool is_of_shapes = false;
};

// `functions` has the names of a whole stack, innermost first. Each may return null.
const NativeCache* native_cache_in(std::string_view functions);
const NativeCache* native_cache_called(std::string_view what);

}  // namespace tally::detail
