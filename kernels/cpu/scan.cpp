// Running sums, which are kept in a wider type than the elements'.
#include "tally/kernels/cpu/cpu_backend.h"
#include "tally/kernels/cpu/parallel.h"
#include "tally/kernels/formulas.h"

namespace tally::kernels::cpu {
namespace {

template <class T>
using Wider = std::conditional_t<std::is_integral_v<T>, std::uint64_t,
                                 std::conditional_t<std::is_same_v<T, float>, double, long double>>;

// Each addition to the total waits for the one before, so it takes two elements at a time.
template <class T>
void scan_line(T* out, const T* in, Index length, Index step) {
  Wider<T> total = 0;
  for (Index at = 0; at != length / 2 * 2 * step; at += 2 * step) {
    const Wider<T> first = in[at], both = first + Wider<T>(in[at + step]);
    out[at] = T(total + first);
    out[at + step] = T(total += both);
  }
  if (const Index last = (length - 1) * step; length % 2 == 1) out[last] = T(total + Wider<T>(in[last]));
}

template <class T>
void scan_columns(T* out, const T* in, Index length, Index step, Index columns) {
  Wider<T> totals[strip_width];
  std::fill_n(totals, columns, 0);
  for (Index at = 0; at != length * step; at += step) {
#pragma omp simd
    for (Index j = 0; j < columns; ++j) out[at + j] = T(totals[j] += Wider<T>(in[at + j]));
  }
}

}  // namespace

void CpuBackend::scan(Scratch&, const Scan& s) {
  const Index length = s.axis.length, inner = s.axis.inner, step = s.backwards ? -inner : inner;
  dispatch_number(s.dtype, [&]<class T>(T) {
    for_strips(s.axis, 4, [&](Index o, Index first, Index columns) {
      const Index at = (o * length + (s.backwards ? length - 1 : 0)) * inner + first;
      T* out = static_cast<T*>(s.out) + at;
      const T* in = static_cast<const T*>(s.in) + at;
      inner == 1 ? scan_line(out, in, length, step) : scan_columns(out, in, length, step, columns);
    });
  });
}

}  // namespace tally::kernels::cpu
