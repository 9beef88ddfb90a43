// One row of layer normalisation, for host and device. A team folds and visits the row's elements, as in cuda/launch.h.
#pragma once

#include "tally/kernels/batch_norm.h"

namespace tally::kernels {

struct TwoSums {
  double first, second;
};

struct AddSums {
  TALLY_HOST_DEVICE TwoSums operator()(TwoSums a, TwoSums b) const { return {a.first + b.first, a.second + b.second}; }
};

template <class T>
struct NormaliseRow {
  LayerNorm n;
  T* y;
  const T* bias;

  template <class Team>
  TALLY_DEVICE void operator()(Index row, const Team& team) const {
    const T *x = static_cast<const T*>(n.x) + row * n.width, *weight = static_cast<const T*>(n.weight);
    const auto moments_about = [&](double centre) {
      const auto powers = [=](Index i) { return TwoSums{x[i] - centre, (x[i] - centre) * (x[i] - centre)}; };
      const TwoSums sums = team.fold(n.width, TwoSums{0, 0}, powers, AddSums());
      return TwoSums{sums.first / double(n.width), sums.second / double(n.width)};
    };
    // Squares about any element leave enough digits of f64 for f32. For f64 itself, they are taken about the mean.
    const double centre = x[0] + (sizeof(T) == sizeof(double) ? moments_about(x[0]).first : 0);
    const TwoSums moments = moments_about(centre);
    const double variance = moments.second - moments.first * moments.first;
    const T mean = T(centre + moments.first), scale = T(1 / std::sqrt((variance < 0 ? 0 : variance) + n.eps));
    const T shift = T((mean - centre - moments.first) * scale);  // makes up for the rounding of the mean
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
    const auto terms = [=](Index i) { return TwoSums{g[i], double(g[i]) * (x[i] - mean)}; };
    const TwoSums sums = team.fold(n.width, TwoSums{0, 0}, terms, AddSums());
    const Channel channel = {double(n.width), 1, static_cast<const T*>(n.inverse_std)[row]};
    const Linear<T> f = channel_backward<T>(channel, {sums.first, sums.second}).dx;
    team.each(n.width, [=](Index i) { dx[i] = f(0, g[i], x[i] - mean); });
  }
};

}  // namespace tally::kernels
