// Kernels that work along an axis: sums, and softmax.
#include "tally/kernels/cpu/cpu_backend.h"
#include "tally/kernels/cpu/parallel.h"
#include "tally/kernels/cpu/simd.h"

namespace tally::kernels::cpu {
namespace {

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

// Lines that are too short for a vector each are taken side by side.
template <class T>
void sum_short_lines(T* __restrict out, const T* in, Index lines, Index length) {
  for (Index first = 0; first < lines; first += strip_width) {
    const Index last = std::min(first + strip_width, lines);
    for (Index o = first; o < last; ++o) out[o] = in[o * length];
    for (Index i = 1; i < length; ++i) {
      for (Index o = first; o < last; ++o) out[o] = evaluate<Formula::add>(out[o], in[o * length + i]);
    }
  }
}

template <class T>
void sum_axis(Scratch& scratch, T* out, const T* in, const Axis& axis) {
  const auto [outer, length, inner] = axis;
  if (inner == 1 && length < 8) {
    return parallel_for(outer, outer * length, [&](Index begin, Index end) {
      sum_short_lines(out + begin, in + begin * axis.length, end - begin, axis.length);
    });
  }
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

// Calls body(place, column) on each element of a strip.
template <class Body>
[[gnu::always_inline]] inline void for_strip_elements(Index length, Index inner, Index columns, Body body) {
  if (inner == 1) {
#pragma omp simd
    for (Index i = 0; i < length; ++i) body(i, 0);
    return;
  }
  for (Index i = 0; i < length; ++i) {
#pragma omp simd
    for (Index j = 0; j < columns; ++j) body(i * inner + j, j);
  }
}

template <class T>
void softmax_strip(T* out, const T* in, Index length, Index inner, Index columns, bool log) {
  const auto each = [&](auto body) { for_strip_elements(length, inner, columns, body); };
  T largest[strip_width], total[strip_width];
  fold_strip<Formula::maximum>(largest, in, length, inner, columns);
  each([&](Index at, Index j) { out[at] = in[at] - largest[j]; });
  const Index runs = columns == inner ? 1 : length, run = columns == inner ? length * inner : columns;
  for (Index i = 0; i < runs; ++i) apply(Formula::exp, out + i * inner, out + i * inner, run);
  fold_strip<Formula::add>(total, out, length, inner, columns);
  for (Index j = 0; j < columns; ++j) total[j] = log ? std::log(total[j]) : 1 / total[j];
  if (log) {
    each([&](Index at, Index j) { out[at] = in[at] - largest[j] - total[j]; });
  } else {
    each([&](Index at, Index j) { out[at] *= total[j]; });
  }
}

// With t = dy for the logarithm and dy * y otherwise, dx is t less the line's sum of t, shared out by probability.
template <class T>
void softmax_backward_strip(T* dx, const T* dy, const T* y, Index length, Index inner, Index columns, bool log) {
  if (!log) for_strip_elements(length, inner, columns, [&](Index at, Index) { dx[at] = dy[at] * y[at]; });
  const T* terms = log ? dy : dx;
  T total[strip_width], exponentials[strip_width];
  fold_strip<Formula::add>(total, terms, length, inner, columns);
  if (inner == 1) std::fill_n(total + 1, std::min(length, strip_width) - 1, total[0]);
  for (Index at = 0; at < length * inner; at += inner == 1 ? strip_width : inner) {
    const Index count = inner == 1 ? std::min(strip_width, length - at) : columns;
    if (log) apply(Formula::exp, exponentials, y + at, count);
    const T* probability = log ? exponentials : y + at;
#pragma omp simd
    for (Index j = 0; j < count; ++j) dx[at + j] = terms[at + j] - probability[j] * total[j];
  }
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

void CpuBackend::softmax_backward(Scratch&, const SoftmaxBackward& s) {
  dispatch_real(s.dtype, [&]<class T>(T) {
    for_strips(s.axis, 4, [&](Index o, Index first, Index columns) {
      const Index at = o * s.axis.length * s.axis.inner + first;
      softmax_backward_strip(static_cast<T*>(s.dx) + at, static_cast<const T*>(s.dy) + at,
                             static_cast<const T*>(s.y) + at, s.axis.length, s.axis.inner, columns, s.log);
    });
  });
}

}  // namespace tally::kernels::cpu
