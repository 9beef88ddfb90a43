#pragma once

#include <array>
#include <cstdint>

#include "tally/engine/core/object.h"

namespace tally {

// What the CUDA back end holds of cuBLAS and cuDNN, over all GPUs.
struct LibraryObjects {
  std::int64_t handles = 0;      // at most two for each GPU
  std::int64_t descriptors = 0;  // 0 between operations
  std::int64_t plans = 0;        // cached choices of a convolution algorithm, at most 256 for each GPU
  std::int64_t heap_bytes = 0;   // what new shapes have taken from malloc while a growth check was recording
  bool operator==(const LibraryObjects&) const = default;
};

// The counted objects that are alive, over all threads. Their tensor data is in memory_stats().
struct Ledger {
  struct Entry {
    std::int64_t count = 0;
    std::int64_t bytes = 0;  // of the objects themselves
    bool operator==(const Entry&) const = default;
  };

  std::array<Entry, 5> kinds = {};
  std::int64_t heap_bytes = 0;  // what these objects and the engine's containers take from malloc
  LibraryObjects library = {};

  const Entry& operator[](ObjectKind kind) const { return kinds[static_cast<std::size_t>(kind)]; }
  std::int64_t objects() const;
};

Ledger ledger();

}  // namespace tally
