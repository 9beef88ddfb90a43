#pragma once

#include <array>
#include <cstddef>

#include "tally/engine/core/registry.h"

namespace tally::detail {

// An array that goes from empty to its full length at once, and which takes no heap up to N items.
template <class T, std::size_t N>
class SmallArray {
 public:
  explicit SmallArray(std::size_t size = 0) : size_(size), spilled_(size > N ? size : 0) {}

  // Gives an empty array its length.
  void grow(std::size_t size) {
    if (size > N) spilled_.resize(size);
    size_ = size;
  }

  void clear() {
    if (size_ > N) spilled_.clear();
    for (T& item : inline_) item = T();
    size_ = 0;
  }

  std::size_t size() const { return size_; }
  T* begin() { return size_ > N ? spilled_.data() : inline_.data(); }
  T* end() { return begin() + size_; }
  const T* begin() const { return size_ > N ? spilled_.data() : inline_.data(); }
  const T* end() const { return begin() + size_; }
  T& operator[](std::size_t i) { return begin()[i]; }
  const T& operator[](std::size_t i) const { return begin()[i]; }

 private:
  std::size_t size_;
  std::array<T, N> inline_;
  Vector<T> spilled_;
};

}  // namespace tally::detail
