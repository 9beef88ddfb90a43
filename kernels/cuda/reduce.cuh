// Kernels that work along an axis: sum, softmax and top_k.
#pragma once

#include <cmath>

#include "tally/kernels/cuda/cuda_backend.h"
#include "tally/kernels/cuda/fold.h"

namespace tally::kernels::cuda {

template <class T>
struct SumRule {
  using Value = std::conditional_t<std::is_integral_v<T>, T, double>;
  const T* in;
  T* out;

  TALLY_HOST_DEVICE Value none() const { return 0; }
  TALLY_HOST_DEVICE Value load(Index, Index, Index at) const { return in[at]; }
  TALLY_HOST_DEVICE Value merge(Value a, Value b) const { return evaluate<Formula::add>(a, b); }
  TALLY_HOST_DEVICE void store(Index line, Value total) const { out[line] = T(total); }
};

// A team takes a whole line: its largest element, its sum of exponentials, and then each result.
template <class T>
struct SoftmaxBody {
  Softmax s;

  template <class Team>
  TALLY_DEVICE void operator()(Index line, const Team& team) const {
    const Index length = s.axis.length, inner = s.axis.inner, first = start_of(s.axis, line);
    const T* in = static_cast<const T*>(s.in) + first;
    T* out = static_cast<T*>(s.out) + first;
    const T largest = team.fold(
        length, T(-INFINITY), [&](Index j) { return in[j * inner]; },
        [](T a, T b) { return evaluate<Formula::maximum>(a, b); });
    const double total = team.fold(
        length, 0.0, [&](Index j) { return double(std::exp(in[j * inner] - largest)); },
        [](double a, double b) { return a + b; });
    const T scale = s.log ? std::log(T(total)) : 1 / T(total);
    team.each(length, [&](Index j) {
      const T shifted = in[j * inner] - largest;
      out[j * inner] = s.log ? shifted - scale : std::exp(shifted) * scale;
    });
  }
};

template <class T>
struct SoftmaxBackwardBody {
  SoftmaxBackward s;

  template <class Team>
  TALLY_DEVICE void operator()(Index line, const Team& team) const {
    const Index length = s.axis.length, inner = s.axis.inner, first = start_of(s.axis, line);
    const T *dy = static_cast<const T*>(s.dy) + first, *y = static_cast<const T*>(s.y) + first;
    T* dx = static_cast<T*>(s.dx) + first;
    const auto term = [&](Index j) { return s.log ? dy[j * inner] : dy[j * inner] * y[j * inner]; };
    const T total = T(team.fold(
        length, 0.0, [&](Index j) { return double(term(j)); }, [](double a, double b) { return a + b; }));
    team.each(length,
              [&](Index j) { dx[j * inner] = term(j) - (s.log ? std::exp(y[j * inner]) : y[j * inner]) * total; });
  }
};

// Finds the element of each line that has `place` others ahead of it: the best of those behind the last one found.
template <class T>
struct NextBestRule {
  struct Value {
    T number;
    Index position;  // negative for none
  };
  TopK t;
  Index place;

  TALLY_HOST_DEVICE bool beats(const Value& a, const Value& b) const {
    if (a.position < 0 || b.position < 0) return b.position < 0;
    const bool a_nan = a.number != a.number, b_nan = b.number != b.number;
    if (a_nan != b_nan) return a_nan == (t.largest || t.nan_first);
    return a_nan || a.number == b.number ? a.position < b.position : (a.number > b.number) == t.largest;
  }
  TALLY_HOST_DEVICE Index& found(Index line, Index nth) const {
    return t.indices[(line / t.axis.inner * t.k + nth) * t.axis.inner + line % t.axis.inner];
  }

  TALLY_HOST_DEVICE Value none() const { return {0, -1}; }
  TALLY_HOST_DEVICE Value load(Index line, Index position, Index at) const {
    const T* in = static_cast<const T*>(t.in);
    const Value candidate = {in[at], position};
    if (place == 0) return candidate;
    const Index last = found(line, place - 1);
    return beats({in[at + (last - position) * t.axis.inner], last}, candidate) ? candidate : none();
  }
  TALLY_HOST_DEVICE Value merge(const Value& a, const Value& b) const { return beats(a, b) ? a : b; }
  TALLY_HOST_DEVICE void store(Index line, const Value& best) const { found(line, place) = best.position; }
};

// One round of a merge sort of positions. Each line of `from` is sorted in runs of `width`, and a thread finds where
// its position goes by counting those that beat it in the neighbouring run. The last round writes the best k to the
// result.
template <class T>
struct MergeBody {
  NextBestRule<T> order;
  Index width;
  const Index* from;  // null in the first round
  Index* to;

  TALLY_HOST_DEVICE void operator()(Index item) const {
    const Index length = order.t.axis.length, inner = order.t.axis.inner, line = item / length, place = item % length;
    const T* in = static_cast<const T*>(order.t.in) + start_of(order.t.axis, line);
    const auto at = [&](Index i) {
      const Index position = from ? from[line * length + i] : i;
      return typename NextBestRule<T>::Value{in[position * inner], position};
    };
    const auto mine = at(place);
    const Index other = (place / width ^ 1) * width;
    Index low = other, high = other + width < length ? other + width : length;
    while (low < high) {
      const Index middle = (low + high) / 2;
      if (order.beats(at(middle), mine)) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    const Index rank = place - place % (2 * width) + place % width + low - other;
    if (2 * width < length) {
      to[line * length + rank] = mine.position;
    } else if (rank < order.t.k) {
      order.found(line, rank) = mine.position;
    }
  }
};

void CudaBackend::sum(Scratch& scratch, const Sum& s) {
  dispatch_number(s.dtype, [&]<class T>(T) {
    fold(stream_, scratch, s.axis, SumRule<T>{static_cast<const T*>(s.in), static_cast<T*>(s.out)});
  });
}

void CudaBackend::softmax(Scratch&, const Softmax& s) {
  dispatch_real(s.dtype, [&]<class T>(T) { launch_lines(stream_, s.axis, SoftmaxBody<T>{s}); });
}

void CudaBackend::softmax_backward(Scratch&, const SoftmaxBackward& s) {
  dispatch_real(s.dtype, [&]<class T>(T) { launch_lines(stream_, s.axis, SoftmaxBackwardBody<T>{s}); });
}

void CudaBackend::top_k(Scratch& scratch, const TopK& t) {
  constexpr Index most_passes = 32;  // a pass for each place, until sorting the whole line would take fewer
  dispatch_number(t.dtype, [&]<class T>(T) {
    if (t.k <= most_passes) {
      for (Index place = 0; place < t.k; ++place) fold(stream_, scratch, t.axis, NextBestRule<T>{t, place});
      return;
    }
    const Index items = t.axis.outer * t.axis.length * t.axis.inner;
    Index *from = static_cast<Index*>(scratch.take(2 * items * sizeof(Index))), *to = from + items;
    for (Index width = 1; width < t.axis.length; width *= 2, std::swap(from, to)) {
      launch_threads(stream_.flushed(), items, MergeBody<T>{{t, 0}, width, width > 1 ? from : nullptr, to});
    }
  });
}

}  // namespace tally::kernels::cuda
