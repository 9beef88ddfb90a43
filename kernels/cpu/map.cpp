// Element-wise kernels. Each formula is compiled once, for dense rows; other layouts pass through small buffers.
#include "tally/kernels/coalesce.h"
#include "tally/kernels/cpu/cpu_backend.h"
#include "tally/kernels/cpu/parallel.h"
#include "tally/kernels/cpu/simd.h"
#include "tally/kernels/philox.h"

namespace tally::kernels::cpu {
namespace {

// Calls row(offsets, length) on each stretch of the innermost dimension that lies in [begin, end).
template <int Arrays, class Row>
void for_rows(const Loop<Arrays>& loop, Index begin, Index end, Row row) {
  Index offsets[Arrays];
  loop.locate(begin, offsets);
  Index column = begin ? begin % loop.sizes[0] : 0;
  Index line = begin && loop.rank > 1 ? begin / loop.sizes[0] % loop.sizes[1] : 0;
  while (true) {
    const Index length = std::min(loop.sizes[0] - column, end - begin);
    row(offsets, length);
    if ((begin += length) == end) return;
    if (column == 0 && ++line < loop.sizes[1]) {  // the usual step, which needs no division
      for (int a = 0; a < Arrays; ++a) offsets[a] += loop.strides[1][a];
    } else {
      loop.locate(begin, offsets);
      column = 0;
      line = begin / loop.sizes[0] % loop.sizes[1];
    }
  }
}

// A row has at most this many elements, so that its buffers stay in L1.
template <class T>
constexpr Index longest_row = 2048 / sizeof(T);

template <class T>
using DenseRow = void (*)(T* out, const T* a, const T* b, const T* c, Index count);

template <Formula F, class T>
void dense_row(T* out, const T* a, const T* b, const T* c, Index count) {
  if constexpr (is_slope(F)) {
    alignas(64) T slope[longest_row<T>];
    Simd<T>::apply(F, slope, b, count);
#pragma omp simd
    for (Index i = 0; i < count; ++i) out[i] = a[i] * slope[i];
  } else if constexpr (has_simd_path(F)) {
    Simd<T>::apply(F, out, a, count);
  } else {
#pragma omp simd
    for (Index i = 0; i < count; ++i) out[i] = evaluate<F, T>(a[i], arity(F) > 1 ? b[i] : 0, arity(F) > 2 ? c[i] : 0);
  }
}

template <class T>
void map_range(const Loop<4>& loop, Index begin, Index end, DenseRow<T> row, int inputs, T* out,
               const T* const (&in)[3]) {
  constexpr Index block = longest_row<T>;
  alignas(64) T staged[4][block];
  const T* repeated[3] = {};  // the element that fills each input's buffer, where it is broadcast
  const Index* stride = loop.strides[0];
  for_rows(loop, begin, end, [&](const Index* offsets, Index length) {
    for (Index at = 0; at < length; at += block) {
      const Index count = std::min(block, length - at);
      const T* dense[3] = {};
      for (int a = 0; a < inputs; ++a) {
        const T* from = in[a] + offsets[a] + at * stride[a];
        dense[a] = stride[a] == 1 ? from : staged[a];
        if (stride[a] > 1) {
          for (Index i = 0; i < count; ++i) staged[a][i] = from[i * stride[a]];
        } else if (stride[a] == 0 && repeated[a] != from) {
          std::fill_n(staged[a], round_up(std::min(block, loop.sizes[0]), lanes<T>), *from);
          repeated[a] = from;
        }
      }
      T* to = out + offsets[3] + at * stride[3];
      row(stride[3] == 1 ? to : staged[3], dense[0], dense[1], dense[2], count);
      for (Index i = 0; stride[3] != 1 && i < count; ++i) to[i * stride[3]] = staged[3][i];
    }
  });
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
    for_rows(loop, begin, end, [&](const Index* offsets, Index length) {
      const From* from = in + offsets[0];
      To* to = static_cast<To*>(c.out) + offsets[1];
      for (Index i = 0; i < length; ++i) to[i * out_stride] = convert_value<To>(from[i * in_stride]);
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

void CpuBackend::random(Scratch&, const Random& r) {
  dispatch_number(r.dtype, [&]<class T>(T) {
    T* out = static_cast<T*>(r.out);
    parallel_for(ceil_div(r.count, 2), 16 * r.count, [&](Index begin, Index end) {
      for (Index pair = begin; pair < end; ++pair) {
        const auto [first, second] = random_pair<T>(r, pair);
        out[2 * pair] = first;
        if (2 * pair + 1 < r.count) out[2 * pair + 1] = second;
      }
    });
  });
}

}  // namespace tally::kernels::cpu
