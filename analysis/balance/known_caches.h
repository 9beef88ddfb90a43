// Libraries' caches that are bounded, or end with their request.
#pragma once

#include "tally/analysis/balance/recording.h"

namespace tally::detail {

struct KnownCache {
  const char* pattern;  // of the way to it, in which each edge reads "/scope.name:type"
  const char* what;
  const char* bound;  // and how to lower it
};

// The cache that this path is in, if any. A path that keeps many caches is in none.
const KnownCache* known_cache_of(const Recording& recording, HolderId id);

}  // namespace tally::detail
