// Running sums. Each thread takes a short stretch of a line, and starts from the running sum of the stretches' totals.
#pragma once

#include "tally/kernels/cuda/cuda_backend.h"
#include "tally/kernels/cuda/fold.h"

namespace tally::kernels::cuda {

// Items are the places of `totals`, which is [outer, parts, inner] in the order of summing. With no `out`, it writes
// those. Otherwise it reads their running sums, unless there is only one part.
template <class T>
struct ScanBody {
  using Total = std::conditional_t<std::is_integral_v<T>, T, double>;
  Scan s;
  Index parts;
  Total* totals;

  TALLY_HOST_DEVICE void operator()(Index item) const {
    const Index length = s.axis.length, inner = s.axis.inner, part = item / inner % parts;
    const Index first = start_of(s.axis, item / inner / parts * inner + item % inner);
    Total sum = s.out && part > 0 ? totals[item - inner] : 0;
    for (Index j = part * fold_depth; j < length && j < (part + 1) * fold_depth; ++j) {
      const Index at = first + (s.backwards ? length - 1 - j : j) * inner;
      sum = evaluate<Formula::add, Total>(sum, static_cast<const T*>(s.in)[at]);
      if (s.out) static_cast<T*>(s.out)[at] = T(sum);
    }
    if (!s.out) totals[item] = sum;
  }
};

void CudaBackend::scan(Scratch& scratch, const Scan& s) {
  dispatch_number(s.dtype, [&]<class T>(T) {
    using Total = typename ScanBody<T>::Total;
    const Index parts = ceil_div(s.axis.length, fold_depth), items = s.axis.outer * parts * s.axis.inner;
    Total* totals = parts > 1 ? static_cast<Total*>(scratch.take(items * sizeof(Total))) : nullptr;
    if (totals) {
      launch_threads(stream_.flushed(), items,
                     ScanBody<T>{{s.dtype, s.axis, s.backwards, nullptr, s.in}, parts, totals});
      scan(scratch, {detail::dtype_of<Total>, {s.axis.outer, parts, s.axis.inner}, false, totals, totals});
    }
    launch_threads(stream_.flushed(), items, ScanBody<T>{s, parts, totals});
  });
}

}  // namespace tally::kernels::cuda
