// The inner loops of products, and transposition.
#include <algorithm>

#include "tally/kernels/cpu/packets.h"

namespace tally::kernels::cpu {
namespace {

template <class T, int Rows, int Vectors>
[[gnu::noinline]] void multiply_block(const T* const* a, const T* b, std::span<const Step> steps, const T* start,
                                      T* out, Index out_stride, Upcoming* upcoming) {
  using P = Packet<T>;
  P sums[Rows][Vectors];
  const T* rows[Rows];
  TALLY_UNROLL for (int i = 0; i < Rows; ++i) {
    rows[i] = a[i];
    TALLY_UNROLL for (int v = 0; v < Vectors; ++v) sums[i][v] = ei::pset1<P>(start ? start[i] : T(0));
  }
  const auto add_term = [&](Step step) __attribute__((always_inline)) {
    P right[Vectors];
    TALLY_UNROLL for (int v = 0; v < Vectors; ++v) right[v] = ei::ploadu<P>(b + step.b + v * lanes<T>);
    TALLY_UNROLL for (int i = 0; i < Rows; ++i) {
      const P left = ei::pset1<P>(rows[i][step.a]);
      TALLY_UNROLL for (int v = 0; v < Vectors; ++v) sums[i][v] = ei::pmadd(left, right[v], sums[i][v]);
    }
  };
  // Terms go in pairs, and between those it asks for memory: first the result's, and then whatever is upcoming.
  constexpr int group = 2;
  const Step *step = steps.data(), *end = step + steps.size();
  const auto add_group = [&]() __attribute__((always_inline)) {
    TALLY_UNROLL for (int i = 0; i < group; ++i) add_term(*step++);
  };
  for (const T* row = out; row != out + Rows * out_stride && end - step >= group; row += out_stride) {
    TALLY_UNROLL for (int v = 0; v < Vectors; ++v) __builtin_prefetch(row + v * lanes<T>, 1);
    add_group();
  }
  for (; upcoming && end - step >= group && !upcoming->is_done(); add_group()) upcoming->ask();
  while (end - step >= group) add_group();
  while (step != end) add_term(*step++);
  TALLY_UNROLL for (int i = 0; i < Rows; ++i) {
    TALLY_UNROLL for (int v = 0; v < Vectors; ++v) {
      T* to = out + i * out_stride + v * lanes<T>;
      ei::pstoreu(to, start ? sums[i][v] : ei::padd(sums[i][v], ei::ploadu<P>(to)));
    }
  }
}

// Takes the rows in blocks of falling powers of two.
template <class T, int Rows>
void multiply_rows(std::span<const T* const> a, const T* b, Index vectors, std::span<const Step> steps, const T* start,
                   T* out, Index out_stride, Upcoming* upcoming) {
  constexpr std::array blocks{multiply_block<T, Rows, 1>, multiply_block<T, Rows, 2>, multiply_block<T, Rows, 3>};
  while (a.size() >= Rows) {
    blocks[vectors - 1](a.data(), b, steps, start, out, out_stride, upcoming);
    if (a.size() == Rows) return;
    a = a.subspan(Rows);
    out += Rows * out_stride;
    if (start) start += Rows;
  }
  if constexpr (Rows > 1) multiply_rows<T, Rows / 2>(a, b, vectors, steps, start, out, out_stride, upcoming);
}

template <class T, int Rows>
void dot_block(const T* const* a, std::span<const T* const> b, Index length, T* out, Index a_stride, Index b_stride) {
  using P = Packet<T>;
  const Index columns = std::ssize(b), whole = length - length % lanes<T>;
  const T* column[dot_columns];  // missing ones repeat the last
  P sums[Rows][dot_columns];
  TALLY_UNROLL for (int j = 0; j < dot_columns; ++j) {
    column[j] = b[std::min<Index>(j, columns - 1)];
    TALLY_UNROLL for (int i = 0; i < Rows; ++i) sums[i][j] = ei::pset1<P>(T(0));
  }
  const auto add = [&](auto load) {
    P left[Rows];
    TALLY_UNROLL for (int i = 0; i < Rows; ++i) left[i] = load(a[i]);
    TALLY_UNROLL for (int j = 0; j < dot_columns; ++j) {
      const P right = load(column[j]);
      TALLY_UNROLL for (int i = 0; i < Rows; ++i) sums[i][j] = ei::pmadd(left[i], right, sums[i][j]);
    }
  };
  const Index ahead = rows_ahead * (column[1] - column[0]);
  for (Index k = 0; k < whole; k += lanes<T>) {
    TALLY_UNROLL for (const T* row : column) __builtin_prefetch(row + k + ahead);
    add([&](const T* row) { return ei::ploadu<P>(row + k); });
  }
  if (whole < length) {  // the last vector overlaps the one before, so the lanes already counted are cleared
    const P fresh = ei::pcmp_le(ei::pset1<P>(T(whole + lanes<T> - length)), ei::plset<P>(T(0)));
    add([&](const T* row) { return ei::pand(fresh, ei::ploadu<P>(row + length - lanes<T>)); });
  }
  TALLY_UNROLL for (int i = 0; i < Rows; ++i) {
    TALLY_UNROLL for (int j = 0; j < dot_columns; ++j) {
      if (j < columns) out[i * a_stride + j * b_stride] += ei::predux(sums[i][j]);
    }
  }
}

// Transposes a square: in each block of 2 × 2, then of 4 × 4 and so on, the top right and bottom left corners swap.
// Eigen 3.4's takes twice as long with AVX-512.
template <int Corner, class Vector, int... Lane>
[[gnu::always_inline]] inline void swap_corners(Vector* rows, std::integer_sequence<int, Lane...> all) {
  constexpr int side = sizeof...(Lane);
  TALLY_UNROLL for (int i = 0; i < side; ++i) {
    if (i & Corner) continue;
    const Vector top = rows[i], bottom = rows[i + Corner];
    rows[i] = __builtin_shufflevector(top, bottom, (Lane & Corner ? side + Lane - Corner : Lane)...);
    rows[i + Corner] = __builtin_shufflevector(top, bottom, (Lane & Corner ? side + Lane : Lane + Corner)...);
  }
  if constexpr (2 * Corner < side) swap_corners<2 * Corner>(rows, all);
}

}  // namespace

template <class T>
void Simd<T>::multiply(std::span<const T* const> a, const T* b, Index vectors, std::span<const Step> steps,
                       const T* start, T* out, Index out_stride, Upcoming* upcoming) {
  // With 16 registers, the usual rows by two vectors are too few sums to hide the latency of a multiply-add.
  if constexpr (constexpr std::size_t tall = 6; vector_registers == 16) {
    for (; vectors == 2 && a.size() >= tall && a.size() != 2 * block_rows; a = a.subspan(tall)) {
      multiply_block<T, tall, 2>(a.data(), b, steps, start, out, out_stride, upcoming);
      if (a.size() == tall) return;
      out += tall * out_stride;
      if (start) start += tall;
    }
  }
  multiply_rows<T, block_rows>(a, b, vectors, steps, start, out, out_stride, upcoming);
}

template <class T>
void Simd<T>::dot(std::span<const T* const> a, std::span<const T* const> b, Index length, T* out, Index a_stride,
                  Index b_stride) {
  constexpr Index most = block_rows / 2;
  const Index rows = std::ssize(a);
  Index i = 0;
  if (length >= lanes<T>) {
    for (; i + most <= rows; i += most) dot_block<T, most>(&a[i], b, length, out + i * a_stride, a_stride, b_stride);
    for (; i < rows; ++i) dot_block<T, 1>(&a[i], b, length, out + i * a_stride, a_stride, b_stride);
  }
  for (; i < rows; ++i) {
    for (Index j = 0; j < std::ssize(b); ++j) {
      T sum = 0;
      for (Index k = 0; k < length; ++k) sum += a[i][k] * b[j][k];
      out[i * a_stride + j * b_stride] += sum;
    }
  }
}

template <class T>
void Simd<T>::transpose(T* out, Index out_stride, const T* in, Index in_stride, Index rows, Index columns) {
  constexpr int side = lanes<T>;
  if (rows < side || columns < side) {
    for (Index i = 0; i < rows; ++i) {
      for (Index j = 0; j < columns; ++j) out[j * out_stride + i] = in[i * in_stride + j];
    }
    return;
  }
  const bool along_in = in_stride >= out_stride;  // follow the lines of the larger array, for the prefetcher's sake
  for (Index outer = 0; outer < (along_in ? rows : columns); outer += side) {
    for (Index inner = 0; inner < (along_in ? columns : rows); inner += side) {
      // The last squares overlap.
      const Index i = std::min(along_in ? outer : inner, rows - side),
                  j = std::min(along_in ? inner : outer, columns - side);
      typename VectorOf<T>::type square[side];
      const T* from = in + i * in_stride + j;
      TALLY_UNROLL for (int k = 0; k < side; ++k, from += in_stride) std::memcpy(&square[k], from, vector_bytes);
      swap_corners<1>(square, std::make_integer_sequence<int, side>{});
      T* to = out + j * out_stride + i;
      TALLY_UNROLL for (int k = 0; k < side; ++k, to += out_stride) std::memcpy(to, &square[k], vector_bytes);
    }
  }
}

template struct Simd<float>;
template struct Simd<double>;

}  // namespace tally::kernels::cpu
