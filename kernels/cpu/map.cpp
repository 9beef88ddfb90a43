// Element-wise kernels. Each formula is compiled once, for dense rows; other layouts pass through small buffers.
#include <bit>
#include <utility>

#include "tally/kernels/coalesce.h"
#include "tally/kernels/cpu/cpu_backend.h"
#include "tally/kernels/cpu/dense_rows.h"
#include "tally/kernels/cpu/parallel.h"
#include "tally/kernels/cpu/simd.h"

namespace tally::kernels::cpu {
namespace {

// Calls tile(offsets, length, rows) on each stretch of the innermost dimension that lies in [begin, end), or on up to
// `most_rows` whole ones that follow each other in the next dimension.
template <int Arrays, class Tile>
void for_tiles(const Loop<Arrays>& loop, Index begin, Index end, Index most_rows, Tile tile) {
  Index offsets[Arrays];
  loop.locate(begin, offsets);
  Index column = begin ? begin % loop.sizes[0] : 0;
  Index line = begin && loop.rank > 1 ? begin / loop.sizes[0] % loop.sizes[1] : 0;
  while (true) {
    const Index length = std::min(loop.sizes[0] - column, end - begin);
    const bool is_whole = most_rows > 1 && length == loop.sizes[0];
    const Index rows = is_whole ? std::min({most_rows, loop.sizes[1] - line, (end - begin) / length}) : 1;
    tile(offsets, length, rows);
    if ((begin += length * rows) == end) return;
    if (column == 0 && (line += rows) < loop.sizes[1]) {  // the usual step, which needs no division
      for (int a = 0; a < Arrays; ++a) offsets[a] += rows * loop.strides[1][a];
    } else {
      loop.locate(begin, offsets);
      column = 0;
      line = begin / loop.sizes[0] % loop.sizes[1];
    }
  }
}

// The elements of some rows in one of a loop's arrays.
struct TileLayout {
  Index length, rows, along, across;

  bool is_dense() const { return along == 1 && (rows == 1 || across == length); }
  bool is_one_element() const { return along == 0 && (rows == 1 || across == 0); }
  // Calls move(place in a dense tile, place in the array). Several rows are short, so it runs down the columns.
  template <class Move>
  void for_elements(Move move) const {
    for (Index i = 0; rows == 1 && i < length; ++i) move(i, i * along);
    for (Index i = 0; rows > 1 && i < length; ++i) {
      for (Index row = 0; row < rows; ++row) move(row * length + i, row * across + i * along);
    }
  }
};

template <class T>
void map_range(const Loop<4>& loop, Index begin, Index end, DenseRow<T> row, int inputs, T* out,
               const T* const (&in)[3]) {
  constexpr Index block = longest_row<T>, short_row = 12;
  alignas(64) T staged[4][block];
  const T* repeated[3] = {};  // the element that fills each input's buffer, where it is broadcast
  const Index most_rows = loop.rank > 1 && loop.sizes[0] < short_row ? block / loop.sizes[0] : 1;
  for_tiles(loop, begin, end, most_rows, [&](const Index* offsets, Index length, Index rows) {
    for (Index at = 0; at < length; at += block) {
      const Index count = std::min(block, length - at);
      const auto layout_of = [&](int a) {
        return TileLayout{count, rows, loop.strides[0][a], rows > 1 ? loop.strides[1][a] : 0};
      };
      const T* dense[3] = {};
      for (int a = 0; a < inputs; ++a) {
        const TileLayout tile = layout_of(a);
        const T* from = in[a] + offsets[a] + at * tile.along;
        dense[a] = tile.is_dense() ? from : staged[a];
        if (tile.is_one_element()) {
          if (std::exchange(repeated[a], from) == from) continue;
          std::fill_n(staged[a], round_up(std::min(block, most_rows * loop.sizes[0]), lanes<T>), *from);
        } else if (!tile.is_dense()) {
          tile.for_elements([from, to = staged[a]](Index i, Index place) { to[i] = from[place]; });
          repeated[a] = nullptr;
        }
      }
      const TileLayout tile = layout_of(3);
      T* to = out + offsets[3] + at * tile.along;
      row(tile.is_dense() ? to : staged[3], dense[0], dense[1], dense[2], count * rows);
      if (!tile.is_dense()) tile.for_elements([to, from = staged[3]](Index i, Index place) { to[place] = from[i]; });
    }
  });
}

// A copy between arrays that are dense along different dimensions goes in squares. Returns false if it is not one.
template <class T>
bool copy_transposed(Loop<4> loop, T* out, const T* in) {
  const auto dense_along = [&](int array) {
    int d = 0;
    while (d < loop.rank && (loop.strides[d][array] != 1 || loop.sizes[d] < lanes<T>)) ++d;
    return d;
  };
  const int from = dense_along(0), to = dense_along(3);
  if (from == to || std::max(from, to) == loop.rank) return false;
  constexpr Index side = 64;
  const Index columns = loop.sizes[from], rows = loop.sizes[to];
  const Index in_stride = loop.strides[to][0], out_stride = loop.strides[from][3];
  // The loop now counts squares, and its two unused arrays give each one's first column and row.
  for (const int d : {from, to}) {
    loop.sizes[d] = ceil_div(loop.sizes[d], side);
    loop.strides[d][1] = d == from;
    loop.strides[d][2] = d == to;
    for (Index& stride : loop.strides[d]) stride *= side;
  }
  parallel_for(loop.count / columns / rows * loop.sizes[from] * loop.sizes[to], loop.count,
               [&](Index begin, Index end) {
                 for (Index square = begin, at[4]; square < end; ++square) {
                   loop.locate(square, at);
                   Simd<T>::transpose(out + at[3], out_stride, in + at[0], in_stride, std::min(side, rows - at[2]),
                                      std::min(side, columns - at[1]));
                 }
               });
  return true;
}

// The C library clears memory without first reading it into the cache.
template <class T>
bool clear_densely(const Loop<4>& loop, T* out, const Source& in) {
  if (in.data || in.integer != 0 || std::bit_cast<Index>(in.real) != 0 || loop.rank > 1 || loop.strides[0][3] != 1)
    return false;
  parallel_for(loop.count, loop.count,
               [&](Index begin, Index end) { std::memset(out + begin, 0, (end - begin) * sizeof(T)); });
  return true;
}

template <class T>
void map_elements(const Map& m) {
  DenseRow<T> row = nullptr;
  dispatch_formula<T>(m.formula, [&]<Formula F>() { row = dense_row<F, T>; });
  const int inputs = arity(m.formula);
  T* out = static_cast<T*>(m.out);
  T numbers[3];
  const T* in[3] = {};
  const Index* strides[4] = {nullptr, nullptr, nullptr, m.out_strides};
  for (int a = 0; a < inputs; ++a) {
    if (m.in[a].data) {
      in[a] = static_cast<const T*>(m.in[a].data);
      strides[a] = m.in[a].strides;
    } else {
      numbers[a] = number_of<T>(m.in[a]);
      in[a] = &numbers[a];
    }
  }
  if (std::all_of(m.sizes, m.sizes + m.rank, [](Index size) { return size == 1; })) {
    return row(out, in[0], in[1], in[2], 1);
  }
  const Loop<4> loop = coalesce(m.rank, m.sizes, strides);
  if (m.formula == Formula::identity && clear_densely(loop, out, m.in[0])) return;
  if constexpr (std::is_floating_point_v<T>) {
    if (m.formula == Formula::identity && loop.rank > 1 && copy_transposed(loop, out, in[0])) return;
  }
  const Index cost = is_transcendental(m.formula) ? 4 : 1;
  parallel_for(loop.count, loop.count * cost,
               [&](Index begin, Index end) { map_range(loop, begin, end, row, inputs, out, in); });
}

template <class To, class From>
void convert_elements(const Convert& c) {
  const From number = number_of<From>(c.in);
  const From* in = c.in.data ? static_cast<const From*>(c.in.data) : &number;
  const Loop<2> loop = coalesce<2>(c.rank, c.sizes, {c.in.data ? c.in.strides : nullptr, c.out_strides});
  const Index in_stride = loop.strides[0][0], out_stride = loop.strides[0][1];
  parallel_for(loop.count, loop.count, [&](Index begin, Index end) {
    for_tiles(loop, begin, end, 1, [&](const Index* offsets, Index length, Index /*rows*/) {
      const From* from = in + offsets[0];
      To* to = static_cast<To*>(c.out) + offsets[1];
      const auto convert = [=](auto in_step, auto out_step) {
#pragma omp simd
        for (Index i = 0; i < length; ++i) store(to, i * out_step, convert_value<To>(load(from, i * in_step)));
      };
      in_stride == 1 && out_stride == 1 ? convert(Constant<1>(), Constant<1>()) : convert(in_stride, out_stride);
    });
  });
}

}  // namespace

void CpuBackend::map(Scratch&, const Map& m) {
  dispatch(m.dtype, [&]<class T>(T) { map_elements<T>(m); });
}

void CpuBackend::convert(Scratch& scratch, const Convert& c) {
  if (c.to == c.from) return map(scratch, {Formula::identity, c.to, c.rank, c.sizes, c.out, c.out_strides, {c.in}});
  dispatch(c.to, [&]<class To>(To) {
    dispatch(c.from, [&]<class From>(From) {
      if constexpr (!std::is_same_v<To, From>) convert_elements<To, From>(c);
    });
  });
}

}  // namespace tally::kernels::cpu
