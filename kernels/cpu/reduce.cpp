// Kernels that work along an axis: sum, softmax and top_k.
#include <limits>

#include "tally/kernels/cpu/cpu_backend.h"
#include "tally/kernels/cpu/parallel.h"
#include "tally/kernels/cpu/simd.h"

namespace tally::kernels::cpu {
namespace {

constexpr Index strip_width = 256;  // neighbouring lines of a strided axis that are worked on together

template <Formula F, class T, class Columns>
[[gnu::always_inline]] inline void fold_in(T* __restrict out, const T* row, Columns columns) {
#pragma omp simd
  for (Index j = 0; j < Index{columns}; ++j) out[j] = evaluate<F>(out[j], row[j]);
}

// out[j] = F folded down column j, in order.
template <Formula F, class T, class Columns>
[[gnu::always_inline]] inline void fold_few(T* __restrict out, const T* in, Index rows, Index stride, Columns columns) {
  copy_row(out, in, columns);
  for (Index i = 1; i < rows; ++i) fold_in<F>(out, in + i * stride, columns);
}

// The same by halves, which keeps a sum's rounding error logarithmic in its length.
template <Formula F, class T, class Columns>
void fold_columns(T* __restrict out, const T* in, Index rows, Index stride, Columns columns) {
  if (rows <= 16) return fold_few<F>(out, in, rows, stride, columns);
  T rest[strip_width];
  fold_columns<F>(out, in, rows / 2, stride, columns);
  fold_columns<F>(rest, in + rows / 2 * stride, rows - rows / 2, stride, columns);
  fold_in<F>(out, rest, columns);
}

// F folded along a dense line: first as the columns of a matrix, which vectorises, then across them and the remainder.
template <Formula F, Index Width = 64, class T>
T fold_line(const T* in, Index length) {
  if constexpr (Width == 1) {
    T result = in[0];
    for (Index i = 1; i < length; ++i) result = evaluate<F>(result, in[i]);
    return result;
  } else {
    if (length < 2 * Width) return fold_line<F, Width / 4>(in, length);
    const Index rest = length % Width;
    T partial[Width];
    if constexpr (Width == 64) {
      fold_columns<F>(partial, in, length / Width, Width, Constant<Width>{});
    } else {
      fold_few<F>(partial, in, length / Width, Width, Constant<Width>{});
    }
    const T whole = fold_line<F, Width / 4>(partial, Width);
    return rest == 0 ? whole : evaluate<F>(whole, fold_line<F, Width / 4>(in + length - rest, rest));
  }
}

template <Formula F, class T>
void fold_strip(T* out, const T* in, Index length, Index inner, Index columns) {
  if (inner == 1) {
    *out = fold_line<F>(in, length);
  } else {
    fold_columns<F>(out, in, length, inner, columns);
  }
}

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

template <class T>
void sum_axis(Scratch& scratch, T* out, const T* in, const Axis& axis) {
  const auto [outer, length, inner] = axis;
  const int parts = part_count(length, length * inner);
  if (outer * ceil_div(inner, strip_width) >= parts) {
    return for_strips(axis, 1, [&](Index o, Index first, Index columns) {
      const T* from = in + o * axis.length * axis.inner + first;
      fold_strip<Formula::add>(out + o * axis.inner + first, from, axis.length, axis.inner, columns);
    });
  }
  // Too few strips to go round, so each thread sums a stretch of every line.
  T* partial = Workspace<T>(scratch, 1, parts * outer * inner)[0];
  for_parts(parts, length, [&](int part, Index begin, Index end) {
    for (Index o = 0; o < axis.outer; ++o) {
      for (Index j = 0; j < axis.inner; j += strip_width) {
        fold_strip<Formula::add>(partial + (o * parts + part) * axis.inner + j,
                                 in + (o * axis.length + begin) * axis.inner + j, end - begin, axis.inner,
                                 std::min(strip_width, axis.inner - j));
      }
    }
  });
  sum_axis(scratch, out, partial, {outer, parts, inner});
}

template <class T>
void softmax_strip(T* out, const T* in, Index length, Index inner, Index columns, bool log) {
  const auto each = [&](auto body) {
    if (inner == 1) {
#pragma omp simd
      for (Index i = 0; i < length; ++i) body(i, 0);
    } else {
      for (Index i = 0; i < length; ++i) {
#pragma omp simd
        for (Index j = 0; j < columns; ++j) body(i * inner + j, j);
      }
    }
  };
  T largest[strip_width], total[strip_width];
  fold_strip<Formula::maximum>(largest, in, length, inner, columns);
  each([&](Index at, Index j) { out[at] = in[at] - largest[j]; });
  const Index runs = columns == inner ? 1 : length, run = columns == inner ? length * inner : columns;
  for (Index i = 0; i < runs; ++i) Simd<T>::apply(Formula::exp, out + i * inner, out + i * inner, run);
  fold_strip<Formula::add>(total, out, length, inner, columns);
  for (Index j = 0; j < columns; ++j) total[j] = log ? std::log(total[j]) : 1 / total[j];
  if (log) {
    each([&](Index at, Index j) { out[at] = in[at] - largest[j] - total[j]; });
  } else {
    each([&](Index at, Index j) { out[at] *= total[j]; });
  }
}

// Leaves the best k positions of a line in `best`, in order. Until then it is a heap with the worst on top.
template <class T>
void top_of_line(const TopK& t, const T* in, Index* best) {
  const Index stride = t.axis.inner;
  const auto beats = [&](Index i, Index j) {
    const T a = in[i * stride], b = in[j * stride];
    if (a != a || b != b) return (a != a) == (b != b) ? i < j : (a != a) == (t.largest || t.nan_first);
    return a == b ? i < j : (a > b) == t.largest;
  };
  for (Index i = 0; i < t.k; ++i) best[i] = i;
  std::make_heap(best, best + t.k, beats);
  constexpr Index block = 32;
  for (Index at = t.k; at < t.axis.length; at += block) {
    const Index end = std::min(at + block, t.axis.length);
    if (stride == 1 && end - at == block) {  // most blocks hold no contender, which SIMD sees at a glance
      const T worst = in[best[0]];
      int contenders = 0;
#pragma omp simd reduction(| : contenders)
      for (Index i = 0; i < block; ++i) contenders |= !(t.largest ? in[at + i] <= worst : in[at + i] >= worst);
      if (!contenders) continue;
    }
    for (Index i = at; i < end; ++i) {
      if (!beats(i, best[0])) continue;
      std::pop_heap(best, best + t.k, beats);
      best[t.k - 1] = i;
      std::push_heap(best, best + t.k, beats);
    }
  }
  std::sort_heap(best, best + t.k, beats);
}

}  // namespace

void CpuBackend::sum(Scratch& scratch, const Sum& s) {
  dispatch_number(s.dtype,
                  [&]<class T>(T) { sum_axis(scratch, static_cast<T*>(s.out), static_cast<const T*>(s.in), s.axis); });
}

void CpuBackend::softmax(Scratch&, const Softmax& s) {
  dispatch_real(s.dtype, [&]<class T>(T) {
    for_strips(s.axis, 4, [&](Index o, Index first, Index columns) {
      const Index at = o * s.axis.length * s.axis.inner + first;
      softmax_strip(static_cast<T*>(s.out) + at, static_cast<const T*>(s.in) + at, s.axis.length, s.axis.inner, columns,
                    s.log);
    });
  });
}

void CpuBackend::top_k(Scratch& scratch, const TopK& t) {
  const Index inner = t.axis.inner, lines = t.axis.outer * inner;
  const int parts = part_count(lines, lines * t.axis.length);
  const Workspace<Index> heaps(scratch, parts, t.k > 1 && inner > 1 ? t.k : 0);
  dispatch_number(t.dtype, [&]<class T>(T) {
    for_parts(parts, lines, [&](int part, Index begin, Index end) {
      for (Index line = begin; line < end; ++line) {
        const Index o = line / inner, j = line % inner;
        Index* out = t.indices + o * t.k * inner + j;
        Index* best = heaps[part] ? heaps[part] : out;
        top_of_line(t, static_cast<const T*>(t.in) + o * t.axis.length * inner + j, best);
        for (Index i = 0; best != out && i < t.k; ++i) out[i * inner] = best[i];
      }
    });
  });
}

}  // namespace tally::kernels::cpu
