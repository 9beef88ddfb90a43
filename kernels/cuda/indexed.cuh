// Kernels that follow or find indices: gather, scatter and max pooling.
#pragma once

#include "tally/kernels/cuda/cuda_backend.h"
#include "tally/kernels/cuda/launch.h"

namespace tally::kernels::cuda {

// Items are the places of the [outer, count, inner] array. An index out of range is flagged, and then ignored.
template <class T>
struct IndexedBody {
  Indexed x;
  bool scatter;
  Fault* fault;

  // The place in the [outer, length, inner] array that an item's index names, or -1.
  TALLY_HOST_DEVICE Index chosen(Index item) const {
    const Index i = item % x.axis.inner, j = item / x.axis.inner % x.count, o = item / x.axis.inner / x.count;
    const Index index = x.index[o * x.index_strides[0] + j * x.index_strides[1] + i * x.index_strides[2]];
    if (x.has_ignored && index == x.ignored) return -1;
    if (index >= 0 && index < x.axis.length) return (o * x.axis.length + index) * x.axis.inner + i;
    fault->index = index;
    fault->length = x.axis.length;
    publish_to_host();  // a read from another GPU or thread may look while this kernel runs
    fault->raised = 1;
    return -1;
  }

  TALLY_HOST_DEVICE void operator()(Index item) const {
    T* out = static_cast<T*>(x.out);
    const T* in = static_cast<const T*>(x.in);
    const Index at = chosen(item);
    const auto weighted = [&](T value) {
      if (!x.weights) return value;
      return evaluate<Formula::mul>(value, static_cast<const T*>(x.weights)[item / x.axis.inner % x.count]);
    };
    if (!scatter) {
      out[item] = at < 0 ? T(0) : weighted(in[at]);
    } else if constexpr (!std::is_same_v<T, bool>) {
      if (at >= 0) add_atomically(out + at, weighted(in[item]));
    }
  }
};

// Items are the [outer, inner] columns. One thread writes a whole column, so the last of equal indices wins.
template <class T>
struct PutBody {
  IndexedBody<T> places;

  TALLY_HOST_DEVICE void operator()(Index column) const {
    const Indexed& x = places.x;
    for (Index j = 0; j < x.count; ++j) {
      const Index item = (column / x.axis.inner * x.count + j) * x.axis.inner + column % x.axis.inner;
      const Index at = places.chosen(item);
      if (at >= 0) static_cast<T*>(x.out)[at] = static_cast<const T*>(x.in)[item];
    }
  }
};

template <class T>
struct MaxPoolBody {
  MaxPool p;

  // Calls visit(position in the input) for each tap along dimension d that lies inside the input.
  template <class Visit>
  TALLY_HOST_DEVICE void for_taps(int d, Index output, Visit visit) const {
    const Window& w = p.window;
    for (Index tap = 0; tap < w.kernel[d]; ++tap) {
      const Index position = output * w.stride[d] - w.padding[d] + tap * w.dilation[d];
      if (position >= 0 && position < w.input[d]) visit(position);
    }
  }

  TALLY_HOST_DEVICE void operator()(Index item) const {
    const Window& w = p.window;
    const Index row = item / w.output[2], slice = row / w.output[1], plane = slice / w.output[0];
    const T* in = static_cast<const T*>(p.in) + plane * w.input[0] * w.input[1] * w.input[2];
    T best = 0;
    Index winner = -1;
    for_taps(0, slice % w.output[0], [&](Index z) {
      for_taps(1, row % w.output[1], [&](Index y) {
        for_taps(2, item % w.output[2], [&](Index x) {
          const Index at = (z * w.input[1] + y) * w.input[2] + x;
          if (winner >= 0 && (in[at] <= best || best != best)) return;
          best = in[at];
          winner = at;
        });
      });
    });
    static_cast<T*>(p.out)[item] = best;
    if (p.indices) p.indices[item] = winner;
  }
};

void CudaBackend::gather(Scratch&, const Indexed& x) {
  const Index items = x.axis.outer * x.count * x.axis.inner;
  dispatch(x.dtype, [&]<class T>(T) { launch_threads(stream_.flushed(), items, IndexedBody<T>{x, false, &fault_}); });
}

void CudaBackend::scatter_add(Scratch&, const Indexed& x) {
  const Index items = x.axis.outer * x.count * x.axis.inner;
  dispatch_number(x.dtype, [&]<class T>(T) {
    launch_threads(stream_.flushed(), items, IndexedBody<T>{x, true, &fault_});
  });
}

void CudaBackend::put(Scratch&, const Indexed& x) {
  const Index columns = x.axis.outer * x.axis.inner;
  dispatch(x.dtype, [&]<class T>(T) { launch_threads(stream_.flushed(), columns, PutBody<T>{{x, true, &fault_}}); });
}

void CudaBackend::max_pool(Scratch&, const MaxPool& p) {
  const Index items = p.planes * p.window.output[0] * p.window.output[1] * p.window.output[2];
  dispatch_real(p.dtype, [&]<class T>(T) { launch_threads(stream_.flushed(), items, MaxPoolBody<T>{p}); });
}

}  // namespace tally::kernels::cuda
