// One row of layer normalisation, for host and device. A team folds and visits the row's elements, as in cuda/launch.h.
#pragma once

#include "tally/kernels/batch_norm.h"

namespace tally::kernels {

struct Plus {
  TALLY_HOST_DEVICE double operator()(double a, double b) const { return a + b; }
};

template <class T>
struct NormaliseRow {
  LayerNorm n;
  T* y;
  const T* bias;

  template <class Team>
  TALLY_DEVICE void operator()(Index row, const Team& team) const {
    const T *x = static_cast<const T*>(n.x) + row * n.width, *weight = static_cast<const T*>(n.weight);
    const auto mean_of = [&](auto term) { return team.fold(n.width, 0.0, term, Plus()) / double(n.width); };
    // The variance is taken about the mean, so that it loses no digits. `rest` is what rounding the mean to T loses.
    const T mean = T(mean_of([&](Index i) { return double(x[i]); }));
    const double rest = mean_of([&](Index i) { return double(x[i]) - mean; });
    const double variance =
        mean_of([&](Index i) { return (double(x[i]) - mean - rest) * (double(x[i]) - mean - rest); });
    const T scale = T(1 / std::sqrt(variance + n.eps)), shift = T(-rest * scale);
    team.each(1, [&](Index) {
      static_cast<T*>(n.mean)[row] = mean;
      static_cast<T*>(n.inverse_std)[row] = scale;
    });
    T* out = y + row * n.width;
    const auto normal = [=](Index i) { return (x[i] - mean) * scale + shift; };
    if (weight && bias)
      return team.each(n.width, [=, add = bias](Index i) { out[i] = normal(i) * weight[i] + add[i]; });
    team.each(n.width, [=](Index i) { out[i] = weight ? normal(i) * weight[i] : normal(i); });
    if (bias) team.each(n.width, [=, add = bias](Index i) { out[i] += add[i]; });
  }
};

// To a row, dy * weight is what dy is to a channel of BatchNorm.
template <class T>
struct DifferentiateRow {
  LayerNorm n;
  LayerNormBackward b;

  // What one element adds to its column's dweight.
  TALLY_HOST_DEVICE T weight_term(Index row, Index at) const {
    const T centred = static_cast<const T*>(n.x)[at] - static_cast<const T*>(n.mean)[row];
    return centred * static_cast<const T*>(n.inverse_std)[row] * static_cast<const T*>(b.dy)[at];
  }

  template <class Team>
  TALLY_DEVICE void operator()(Index row, const Team& team) const {
    const T *x = static_cast<const T*>(n.x) + row * n.width, *weight = static_cast<const T*>(n.weight);
    const T *g = static_cast<const T*>(b.dy) + row * n.width, mean = static_cast<const T*>(n.mean)[row];
    T* dx = static_cast<T*>(b.dx) + row * n.width;
    if (weight) {
      team.each(n.width, [=](Index i) { dx[i] = g[i] * weight[i]; });
      g = dx;
    }
    const auto sum_of = [&](auto term) { return team.fold(n.width, 0.0, term, Plus()); };
    const ChannelSums sums = {sum_of([=](Index i) { return double(g[i]); }),
                              sum_of([=](Index i) { return double(g[i]) * (x[i] - mean); })};
    const Linear<T> f = channel_backward<T>({double(n.width), 1, static_cast<const T*>(n.inverse_std)[row]}, sums).dx;
    team.each(n.width, [=](Index i) { dx[i] = f(0, g[i], x[i] - mean); });
  }
};

}  // namespace tally::kernels
