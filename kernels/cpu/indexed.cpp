// Gather and scatter.
#include <atomic>

#include "tally/kernels/cpu/cpu_backend.h"
#include "tally/kernels/cpu/parallel.h"
#include "tally/kernels/cpu/simd.h"

namespace tally::kernels::cpu {
namespace {

// Calls move(listed, chosen, length, j) on runs of elements. `listed` is a place in the [outer, count, inner] array,
// and `chosen` the place in the [outer, length, inner] array that its index names, or -1 for an ignored index. Threads
// take whole columns, so no two add to one element. Where inner is 1, begin_line(o) comes before each line's moves.
template <class BeginLine, class Move>
void for_indices(const Indexed& x, BeginLine begin_line, Move shared_move) {
  constexpr Index band = 64;
  const Index bands = ceil_div(x.axis.inner, band);
  std::atomic<bool> failed = false;
  std::atomic<Index> culprit = 0;
  parallel_for(x.axis.outer * bands, x.axis.outer * x.count * x.axis.inner, [&](Index begin, Index end) {
    const Indexed local = x;  // copies that the stores below cannot alias
    const Move move = shared_move;
    const Index length = local.axis.length, inner = local.axis.inner;
    const auto visit = [&](Index o, Index j, Index i, auto run) {
      const Index index =
          local.index[o * local.index_strides[0] + j * local.index_strides[1] + i * local.index_strides[2]];
      const Index listed = (o * local.count + j) * inner + i;
      if (local.has_ignored && index == local.ignored) return move(listed, Index{-1}, run, j);
      if (index >= 0 && index < length) return move(listed, (o * length + index) * inner + i, run, j);
      culprit = index;
      failed = true;
    };
    for (Index o = begin / bands; o * bands < end; ++o) {
      const Index first = std::max<Index>(begin - o * bands, 0) * band,
                  last = std::min((end - o * bands) * band, inner);
      if (inner == 1) {
        begin_line(o);
        const Index* index = local.index + o * local.index_strides[0];
        const Index count = local.count, step = local.index_strides[1];
        // The usual index needs one comparison: it is in range, and no index in range is ignored.
        const auto plain = static_cast<std::uint64_t>(local.has_ignored && local.ignored >= 0 ? 0 : length);
#pragma GCC unroll 4
        for (Index j = 0; j < count; ++j, index += step) {
          if (static_cast<std::uint64_t>(*index) < plain) [[likely]] {
            move(o * count + j, o * length + *index, Constant<1>{}, j);
          } else {
            visit(o, j, 0, Constant<1>{});
          }
        }
      } else if (local.index_strides[2] == 0) {
        for (Index j = 0; j < local.count; ++j) visit(o, j, first, last - first);
      } else {
        for (Index j = 0; j < local.count; ++j) {
          for (Index i = first; i < last; ++i) visit(o, j, i, Constant<1>{});
        }
      }
    }
  });
  if (failed) {
    throw Failure("expected an index in [0, " + std::to_string(x.axis.length) + "), got " + std::to_string(culprit));
  }
}

// Calls use(weighted), where weighted(value, j) applies the weights if there are any.
template <class T, class Use>
void with_weights(const Indexed& x, Use use) {
  if constexpr (std::is_floating_point_v<T>) {
    if (const T* weights = static_cast<const T*>(x.weights))
      return use([weights](T value, Index j) { return value * weights[j]; });
  }
  use([](T value, Index) { return value; });
}

template <class T, class BeginLine>
void add_at_indices(const Indexed& x, BeginLine begin_line) {
  with_weights<T>(x, [&, out = static_cast<T*>(x.out), in = static_cast<const T*>(x.in)](auto weighted) {
    for_indices(x, begin_line, [=](Index from, Index to, auto run, Index j) {
      if (to < 0) return;
#pragma omp simd
      for (Index i = 0; i < Index{run}; ++i)
        out[to + i] = evaluate<Formula::add>(out[to + i], weighted(in[from + i], j));
    });
  });
}

constexpr auto leave_line = [](Index) {};

}  // namespace

void CpuBackend::gather(Scratch&, const Indexed& x) {
  dispatch(x.dtype, [&]<class T>(T) {
    with_weights<T>(x, [&, out = static_cast<T*>(x.out), in = static_cast<const T*>(x.in)](auto weighted) {
      for_indices(x, leave_line, [=](Index to, Index from, auto run, Index j) {
        if (from < 0) return void(std::fill_n(out + to, Index{run}, T(0)));
#pragma omp simd
        for (Index i = 0; i < Index{run}; ++i) out[to + i] = weighted(in[from + i], j);
      });
    });
  });
}

void CpuBackend::scatter_add(Scratch&, const Indexed& x) {
  dispatch_number(x.dtype, [&]<class T>(T) { add_at_indices<T>(x, leave_line); });
}

// Each line is cleared just before it is added to, so that it is still in cache.
void CpuBackend::scatter(Scratch& scratch, const Indexed& x) {
  if (x.axis.inner > 1 || x.axis.outer < thread_count()) return Backend::scatter(scratch, x);
  dispatch_number(x.dtype, [&]<class T>(T) {
    add_at_indices<T>(x, [out = static_cast<T*>(x.out), length = x.axis.length](Index o) {
      std::fill_n(out + o * length, length, T(0));
      prefetch(out + (o + 1) * length, std::min<Index>(length, 1024));
    });
  });
}

void CpuBackend::put(Scratch&, const Indexed& x) {
  for_indices(x, leave_line, [](Index, Index, auto, Index) {});  // finds a bad index before anything is written
  dispatch(x.dtype, [&]<class T>(T) {
    const auto copy = [out = static_cast<T*>(x.out), in = static_cast<const T*>(x.in)](Index from, Index to, auto run,
                                                                                       Index) {
      if (to >= 0) copy_row(out + to, in + from, run);
    };
    for_indices(x, leave_line, copy);
  });
}

}  // namespace tally::kernels::cpu
