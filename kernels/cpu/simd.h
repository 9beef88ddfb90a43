// The inner loops that are written on Eigen's SIMD packets.
#pragma once

#include <cstring>
#include <span>

#include "tally/kernels/formulas.h"

// Arrays of vectors stay in registers only if every loop over them is unrolled.
#define TALLY_UNROLL _Pragma("GCC unroll 16")

namespace tally::kernels::cpu {

#if defined(__AVX512F__)
inline constexpr int vector_bytes = 64, vector_registers = 32;
#elif defined(__AVX__)
inline constexpr int vector_bytes = 32, vector_registers = 16;
#elif defined(__aarch64__)
inline constexpr int vector_bytes = 16, vector_registers = 32;
#else
inline constexpr int vector_bytes = 16, vector_registers = 16;
#endif

template <class T>
inline constexpr Index lanes = vector_bytes / sizeof(T);

template <class T>
struct VectorOf {
  typedef T type __attribute__((vector_size(vector_bytes)));
};

template <Index N>
using Constant = std::integral_constant<Index, N>;

// A product's sums fill three quarters of the registers, and its operands take the rest.
inline constexpr Index block_rows = vector_registers / 4, block_vectors = 3;
inline constexpr Index dot_columns = 4;
// The hardware's prefetcher stops at each page, so a pass over a matrix asks for the rows that lie this far on.
inline constexpr Index rows_ahead = 8;

// The vectors to take next out of `left`: four go as 2 + 2, since a block of one would wait on its loads.
inline Index next_vectors(Index left) { return left == 4 ? 2 : left < block_vectors ? left : block_vectors; }

// One term of a product's sums: where its factors lie, from the start of a row of a and from the start of b.
struct Step {
  Index a, b;
};

// Rows of memory that will be needed later, and are too short or too far apart for the hardware to see them coming. A
// product asks for them a line at a time as it goes, since a burst of requests would hold up its own loads.
class Upcoming {
 public:
  Upcoming() = default;
  template <class T>
  Upcoming(const T* first, Index rows, Index stride, Index length)
      : at_(reinterpret_cast<std::uintptr_t>(first) / line * line),
        rows_(rows),
        lines_(ceil_div(Index(reinterpret_cast<std::uintptr_t>(first + length) - at_), line)),
        stride_(stride * Index{sizeof(T)}) {}

  bool is_done() const { return rows_ <= 0; }
  void ask() {
    if (is_done()) return;
    __builtin_prefetch(reinterpret_cast<const void*>(at_ + next_ * line), 0, 2);  // NOLINT(performance-no-int-to-ptr)
    if (++next_ == lines_) next_ = 0, at_ += stride_, --rows_;
  }

 private:
  static constexpr Index line = 64;
  std::uintptr_t at_ = 0;
  Index rows_ = 0, lines_ = 0, stride_ = 0, next_ = 0;
};

template <class T>
struct Simd {
  // out[i * out_stride + j] = start[i] + the sum over the steps of a[i][step.a] * b[step.b + j], for j in up to
  // `block_vectors` whole vectors. With a null `start`, the sums are added to `out`.
  static void multiply(std::span<const T* const> a, const T* b, Index vectors, std::span<const Step> steps,
                       const T* start, T* out, Index out_stride, Upcoming* upcoming = nullptr);

  // out[i * a_stride + j * b_stride] += the dot product of a[i] and b[j], for up to `dot_columns` columns j.
  static void dot(std::span<const T* const> a, std::span<const T* const> b, Index length, T* out, Index a_stride,
                  Index b_stride);

  // out[j * out_stride + i] = in[i * in_stride + j]
  static void transpose(T* out, Index out_stride, const T* in, Index in_stride, Index rows, Index columns);
};

// out[i] = formula(in[i]) where has_simd_path(formula), or formula(1, in[i]) for a slope. `out` may be `in`.
template <class T>
void apply(Formula formula, T* out, const T* in, Index count);

constexpr bool has_simd_path(Formula f) { return is_slope(f) || (is_transcendental(f) && arity(f) == 1); }

// Asks for elements that will soon be needed. They may lie outside any array.
template <class T>
[[gnu::always_inline]] inline void prefetch(const T* first, Index count) {
  for (Index i = 0; i < count; i += 64 / sizeof(T)) __builtin_prefetch(first + i, 0, 2);
}

// Covers [0, count) with calls of body(start, size) for one constant size, the last overlapping the one before. On
// short rows that is several times faster than a loop with a scalar remainder, or than memcpy.
template <Index Size, class Body>
[[gnu::always_inline]] inline void in_pieces(Index count, Body body) {
  if (count >= Size) {
    for (Index i = 0; i < count - Size; i += Size) body(i, Constant<Size>{});
    body(count - Size, Constant<Size>{});
  } else if constexpr (Size > 1) {
    in_pieces<Size / 2>(count, body);
  }
}

template <class T>
[[gnu::always_inline]] inline void copy_row(T* out, const T* in, Index count) {
  in_pieces<lanes<T>>(count, [=](Index at, auto size) { std::memcpy(out + at, in + at, size * sizeof(T)); });
}

}  // namespace tally::kernels::cpu
