// cuBLAS and cuDNN keep an entry on the host's heap for each shape that they have seen, up to some bound. That is no
// leak, so what a shape's first call takes is booked as library memory. Repeats are not, so a leak in each call shows.
#pragma once

#include <initializer_list>
#include <string_view>
#include <vector>

#include "tally/kernels/cuda/gpu.h"

namespace tally::kernels::cuda {

inline Index hash_of_numbers(std::initializer_list<Index> numbers) {
  const std::string_view bytes(reinterpret_cast<const char*>(numbers.begin()), numbers.size() * sizeof(Index));
  return Index(std::hash<std::string_view>()(bytes));
}

// The shapes that one library has been called with, as hashes. All its room is taken at the start, and it forgets
// none: once it is full, so is the library's cache, and whatever grows after that is a leak.
class KnownShapes {
 public:
  KnownShapes(LibraryCounts& counts, std::size_t most) : counts_(counts), room_(most), slots_(2 * most + 1) {}

  // `shape` must tell apart all the calls that the library does. One thread at a time may call.
  template <class Call>
  void call(std::initializer_list<Index> shape, Call call_library) {
    const auto book = learn(shape) ? counts_.book.load() : nullptr;
    if (!book) return call_library();
    counts_.heap_bytes += book(std::ref(call_library));
  }

 private:
  // Whether the shape is new, and there was room to note it.
  bool learn(std::initializer_list<Index> shape) {
    if (room_ == 0) return false;
    const std::size_t hash = std::size_t(hash_of_numbers(shape)) | 1;  // 0 marks an empty slot
    std::size_t at = hash % slots_.size();
    while (slots_[at] != 0 && slots_[at] != hash) at = (at + 1) % slots_.size();
    if (slots_[at] == hash) return false;
    slots_[at] = hash;
    --room_;
    return true;
  }

  LibraryCounts& counts_;
  std::size_t room_;
  std::vector<std::size_t> slots_;
};

}  // namespace tally::kernels::cuda
