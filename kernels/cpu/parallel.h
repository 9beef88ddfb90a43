// How kernels share work and workspace between threads. Work is cut into ranges before any thread starts, so results
// do not depend on how many threads really join in, or on which of them runs a range.
#pragma once

#include <algorithm>

#include "tally/kernels/cpu/cpu.h"
#include "tally/kernels/scalar.h"

namespace tally::kernels::cpu {

// Work is counted in elements touched by a simple loop, each worth about this many multiply-adds of a product.
inline constexpr Index multiply_adds_per_element = 8;

inline constexpr Index least_work = 16384;  // that repays waking a thread
inline constexpr Index most_pieces = 16;    // of one part

// How many parts to cut `units` into.
inline int part_count(Index units, Index work) {
  return work < 2 * least_work ? 1 : static_cast<int>(std::min<Index>({units, work / least_work, thread_count()}));
}

// Where piece `i` starts when `count` things are cut into nearly equal pieces.
inline Index cut(Index count, Index pieces, Index i) { return count * i / pieces; }

using RunRange = void (*)(const void* body, int part, Index begin, Index end) noexcept;
void run_parts(int parts, Index pieces_each, Index units, RunRange run, const void* body);

// Calls body(part, begin, end) on about `pieces` ranges that cover [0, units), a whole number for each part. Cores
// differ in speed, by design or by what else they run, so a thread that has done its own part's ranges takes others'.
// `part` is then the taker's, and may only choose a workspace. The body must not throw.
template <class Body>
void for_pieces(int parts, Index pieces, Index units, const Body& body) {
  if (parts == 1) return body(0, Index{0}, units);
  const RunRange run = [](const void* f, int part, Index begin, Index end) noexcept {
    (*static_cast<const Body*>(f))(part, begin, end);
  };
  run_parts(parts, std::clamp<Index>(std::min(pieces, units) / parts, 1, most_pieces), units, run, &body);
}

// The same with one range for each part, so that `part` may also choose where a result goes.
template <class Body>
void for_parts(int parts, Index units, const Body& body) {
  for_pieces(parts, parts, units, body);
}

// Calls body(begin, end) on ranges that cover [0, units).
template <class Body>
void parallel_for(Index units, Index work, const Body& body) {
  for_pieces(part_count(units, work), work / (4 * least_work), units,
             [&](int, Index begin, Index end) { body(begin, end); });
}

inline constexpr Index strip_width = 256;  // neighbouring lines of a strided axis that are worked on together

// Calls body(outer index, first column, columns) on each strip.
template <class Body>
void for_strips(const Axis& axis, Index cost, Body body) {
  const Index strips = ceil_div(axis.inner, strip_width);
  parallel_for(axis.outer * strips, axis.outer * axis.length * axis.inner * cost, [&](Index begin, Index end) {
    for (Index unit = begin, o = begin / strips, first = begin % strips * strip_width; unit < end; ++unit) {
      body(o, first, std::min(strip_width, axis.inner - first));
      if ((first += strip_width) >= axis.inner) first = 0, ++o;
    }
  });
}

// Adds `count` arrays of `size` elements, which start `pitch` apart, to `total`, in order.
template <class T>
void add_slices(T* total, const T* slices, Index size, Index pitch, Index count) {
  parallel_for(size, size * count, [&](Index begin, Index end) {
    for (const T* slice = slices; slice < slices + count * pitch; slice += pitch) {
      for (Index i = begin; i < end; ++i) total[i] += slice[i];
    }
  });
}

// An uninitialised array for each part, on cache lines of its own.
template <class T>
class Workspace {
 public:
  Workspace(Scratch& scratch, Index parts, Index count)
      : pitch_(round_up(count, 64)),
        data_(parts * count > 0 ? static_cast<T*>(scratch.take(parts * pitch_ * sizeof(T))) : nullptr) {}

  T* operator[](Index part) const { return data_ + part * pitch_; }
  Index pitch() const { return pitch_; }

 private:
  Index pitch_;
  T* data_;
};

}  // namespace tally::kernels::cpu
