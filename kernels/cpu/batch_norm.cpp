// BatchNorm and its two derivatives. A thread sums a channel and then writes it, while it may still be in cache.
#include "tally/kernels/batch_norm.h"

#include <numeric>
#include <utility>

#include "tally/kernels/cpu/cpu_backend.h"
#include "tally/kernels/cpu/parallel.h"
#include "tally/kernels/cpu/simd.h"

namespace tally::kernels::cpu {
namespace {

// The channels that are worked on at once, `width` neighbouring elements at a time: one channel or, where planes are
// small, as many as fit side by side. Either way each lane keeps to one channel, and has its own constants and sums.
class ChannelGroup {
 public:
  static constexpr Index width = 128;
  template <class T>
  using PerLane = std::array<T, width>;

  ChannelGroup(const BatchNorm& n, Index first, Index count) : n_(n), first_(first), count_(count) {}

  // Calls body(channel, its first lane, its lanes).
  template <class Body>
  void for_channels(Body body) const {
    for (Index c = 0; c < count_; ++c) body(first_ + c, c * n_.plane, std::min(n_.plane, width));
  }

  // Calls body(place, lane), which uses `arrays` at that place. They are prefetched: the next image's short
  // plane is too far off for the hardware to see it coming.
  template <class Body, class... T>
  [[gnu::flatten]] void for_elements(Body body, const T*... arrays) const {
    constexpr Index short_run = 4096;
    const Index run = count_ * n_.plane, ahead = run <= short_run ? n_.channels * n_.plane : short_run / 4;
    for (Index image = 0; image < n_.batch; ++image) {
      for (Index at = 0; at < run; at += width) {
        const Index begin = (image * n_.channels + first_) * n_.plane + at, length = std::min(width, run - at);
        (prefetch(arrays + begin + ahead, length), ...);
#pragma omp simd
        for (Index lane = 0; lane < length; ++lane) body(begin + lane, lane);
      }
    }
  }

  template <class T>
  PerLane<T> broadcast(const void* per_channel) const {
    PerLane<T> values{};
    for_channels([&](Index c, Index lane, Index count) {
      std::fill_n(&values[lane], count, static_cast<const T*>(per_channel)[c]);
    });
    return values;
  }

 private:
  const BatchNorm& n_;
  Index first_, count_;
};

template <class Body>
void for_channel_groups(const BatchNorm& n, Body body) {
  const Index most = std::max<Index>(ChannelGroup::width / n.plane, 1);
  parallel_for(ceil_div(n.channels, most), 2 * n.batch * n.channels * n.plane, [&](Index begin, Index end) {
    for (Index c = begin * most; c < end * most; c += most) body(ChannelGroup(n, c, std::min(most, n.channels - c)));
  });
}

double total(const ChannelGroup::PerLane<double>& sums, Index lane, Index count) {
  return std::accumulate(sums.begin() + lane, sums.begin() + lane + count, 0.0);
}

template <class T>
struct LaneFormulas {
  ChannelGroup::PerLane<T> per_g, per_dy, per_centred, constant;

  void set(Index lane, Index count, Linear<T> f) {
    for (Index i = lane; i < lane + count; ++i) {
      per_g[i] = f.per_g, per_dy[i] = f.per_dy, per_centred[i] = f.per_centred, constant[i] = f.constant;
    }
  }
  Linear<T> operator[](Index i) const { return {per_g[i], per_dy[i], per_centred[i], constant[i]}; }
};

template <class T>
T value_at(const void* array, Index i) {
  return array ? static_cast<const T*>(array)[i] : T(0);
}

template <class T>
void normalise(const BatchNorm& n, const BatchNormForward& f, const ChannelGroup& group) {
  const T* x = static_cast<const T*>(n.x);
  ChannelGroup::PerLane<double> mean, variance;
  group.for_channels([&](Index c, Index lane, Index count) { std::fill_n(&mean[lane], count, x[c * n.plane]); });
  // Squares are taken about a guess at the mean, the first element. If it proves so far out that the variance would
  // lose digits to cancellation, they are taken again about the mean just found.
  bool far_out = true;
  for (int attempt = 0; attempt < 2 && std::exchange(far_out, false); ++attempt) {
    ChannelGroup::PerLane<double> sums{}, squares{};
    group.for_elements(
        [&, x](Index i, Index lane) {
          const double distance = x[i] - mean[lane];
          sums[lane] += distance;
          squares[lane] += distance * distance;
        },
        x);
    group.for_channels([&](Index, Index lane, Index count) {
      const double elements = double(n.batch * n.plane), error = total(sums, lane, count) / elements;
      std::fill_n(&mean[lane], count, mean[lane] + error);
      variance[lane] = std::max(total(squares, lane, count) / elements - error * error, 0.0);
      far_out |= error * error > 16 * variance[lane];
    });
  }
  LaneFormulas<T> formulas;
  group.for_channels([&](Index c, Index lane, Index count) {
    record_statistics<T>(n, f, c, mean[lane], variance[lane]);
    const T scale = value_at<T>(n.weight, c) * value_at<T>(n.inverse_std, c);
    const double rounding = mean[lane] - value_at<T>(n.mean, c);
    formulas.set(lane, count, {0, 0, scale, T(value_at<T>(f.bias, c) - rounding * scale)});
  });
  const auto centre = group.broadcast<T>(n.mean);
  group.for_elements(
      [&, x, y = static_cast<T*>(f.y)](Index i, Index lane) {
        y[i] = (x[i] - centre[lane]) * formulas.per_centred[lane] + formulas.constant[lane];
      },
      static_cast<T*>(f.y));
}

// The two passes of either derivative. `g` may be null, for zero.
template <class T>
struct GradientPasses {
  const BatchNorm& n;
  const ChannelGroup& group;
  const T *dy, *g, *x = static_cast<const T*>(n.x);
  ChannelGroup::PerLane<T> mean = group.broadcast<T>(n.mean);

  // Calls body(channel, its first lane, its lanes, its constants, its sums).
  template <class Body>
  void sum(Body body) const {
    ChannelGroup::PerLane<double> s[5] = {};
    for_inputs(
        [&](Index, Index lane, bool has_g, double g_i, double dy_i, double centred) {
          s[0][lane] += dy_i, s[1][lane] += dy_i * centred;
          if (has_g) s[2][lane] += g_i, s[3][lane] += g_i * centred, s[4][lane] += g_i * dy_i;
        },
        dy, x, g ? g : x);
    group.for_channels([&](Index c, Index lane, Index count) {
      const auto of = [&](int i) { return g || i < 2 ? total(s[i], lane, count) : 0; };
      body(c, lane, count, Channel{double(n.batch * n.plane), value_at<T>(n.weight, c), value_at<T>(n.inverse_std, c)},
           ChannelSums{of(0), of(1), of(2), of(3), of(4)});
    });
  }

  void write(void* array, const LaneFormulas<T>& formulas) const {
    T* out = static_cast<T*>(array);
    if (out)
      for_inputs([&, out](Index i, Index lane, bool, T g_i, T dy_i,
                          T centred) { out[i] = formulas[lane](g_i, dy_i, centred); },
                 out);
  }

  template <class Body, class... Arrays>
  void for_inputs(Body body, Arrays... arrays) const {
    if (g)
      return group.for_elements([&](Index i, Index lane) { body(i, lane, true, g[i], dy[i], x[i] - mean[lane]); },
                                arrays...);
    group.for_elements([&](Index i, Index lane) { body(i, lane, false, T(0), dy[i], x[i] - mean[lane]); }, arrays...);
  }
};

template <class T>
void differentiate(const BatchNorm& n, const BatchNormBackward& b, const ChannelGroup& group) {
  const GradientPasses<T> passes{n, group, static_cast<const T*>(b.dy), nullptr};
  LaneFormulas<T> dx;
  passes.sum([&](Index c, Index lane, Index count, Channel channel, ChannelSums sums) {
    const auto result = channel_backward<T>(channel, sums);
    static_cast<T*>(b.dweight)[c] = result.dweight;
    static_cast<T*>(b.dbias)[c] = result.dbias;
    dx.set(lane, count, result.dx);
  });
  passes.write(b.dx, dx);
}

template <class T>
void differentiate_twice(const BatchNorm& n, const BatchNormDoubleBackward& b, const ChannelGroup& group) {
  const GradientPasses<T> passes{n, group, static_cast<const T*>(b.dy), static_cast<const T*>(b.g_dx)};
  LaneFormulas<T> g_dy, g_x;
  passes.sum([&](Index c, Index lane, Index count, Channel channel, ChannelSums sums) {
    const auto result =
        channel_double_backward<T>(channel, sums, value_at<T>(b.g_dweight, c), value_at<T>(b.g_dbias, c));
    if (b.g_weight) static_cast<T*>(b.g_weight)[c] = result.g_weight;
    g_dy.set(lane, count, result.g_dy);
    g_x.set(lane, count, result.g_x);
  });
  passes.write(b.g_dy, g_dy);
  passes.write(b.g_x, g_x);  // last, since it may overwrite g
}

}  // namespace

void CpuBackend::batch_norm(Scratch&, const BatchNorm& n, const BatchNormForward& f) {
  dispatch_real(n.dtype, [&]<class T>(T) {
    for_channel_groups(n, [&](const ChannelGroup& group) { normalise<T>(n, f, group); });
  });
}

void CpuBackend::batch_norm_backward(Scratch&, const BatchNorm& n, const BatchNormBackward& b) {
  dispatch_real(n.dtype, [&]<class T>(T) {
    for_channel_groups(n, [&](const ChannelGroup& group) { differentiate<T>(n, b, group); });
  });
}

void CpuBackend::batch_norm_double_backward(Scratch&, const BatchNorm& n, const BatchNormDoubleBackward& b) {
  dispatch_real(n.dtype, [&]<class T>(T) {
    for_channel_groups(n, [&](const ChannelGroup& group) { differentiate_twice<T>(n, b, group); });
  });
}

}  // namespace tally::kernels::cpu
