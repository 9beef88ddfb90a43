// Winograd's transforms of a square, on vectors of channels. A row of 7 - R outputs of a kernel of R taps is
//   y = evaluate'((scale * evaluate(w)) * interpolate(x)),
// where ' is the transpose: 6 products in place of 12 or 10. A square is transformed down, and then across.
#pragma once

#include <array>

#include "tally/kernels/cpu/simd.h"

namespace tally::kernels::cpu::winograd {

inline constexpr int side = 6, points = side * side;

using Vector = VectorOf<float>::type;
template <int N>
using Line = std::array<Vector, N>;

// Polynomials are evaluated at 0, ±a, ±b and infinity. These lose fewer digits than the usual 1 and 2.
inline constexpr float a = 0.625F, b = 1.5F, aa = a * a, bb = b * b;

// The weight of coefficient `i` at 0, +a or +b. Weights take the scale that Lagrange's formula divides by.
template <bool Scaled>
constexpr float weight_at(float point, int i) {
  const double square = double{point} * point;
  double weight = !Scaled ? 1 : point == 0 ? 1 / (double{aa} * bb) : 1 / (2 * square * (2 * square - aa - bb));
  for (int power = 0; power < i; ++power) weight *= point;
  return static_cast<float>(weight);
}

template <int N, bool Scaled>
struct Evaluate {
  static constexpr int size = N;

  static Line<side> forward(const Line<N>& in) {
    Line<side> out;
    out[0] = weight_at<Scaled>(0, 0) * in[0];
    TALLY_UNROLL for (int pair = 0; pair < 2; ++pair) {
      Vector sums[2] = {weights[pair][0] * in[0], weights[pair][1] * in[1]};  // of the even and the odd powers
      TALLY_UNROLL for (int i = 2; i < N; ++i) sums[i % 2] += weights[pair][i] * in[i];
      out[1 + 2 * pair] = sums[0] + sums[1];
      out[2 + 2 * pair] = sums[0] - sums[1];
    }
    out[5] = in[N - 1];
    return out;
  }

  static Line<N> transposed(const Line<side>& in) {
    const Vector at_a[2] = {in[1] + in[2], in[1] - in[2]}, at_b[2] = {in[3] + in[4], in[3] - in[4]};
    Line<N> out;
    TALLY_UNROLL for (int i = 0; i < N; ++i) out[i] = weights[0][i] * at_a[i % 2] + weights[1][i] * at_b[i % 2];
    out[0] += weight_at<Scaled>(0, 0) * in[0];
    out[N - 1] += in[5];
    return out;
  }

 private:
  static constexpr auto weights = [] {
    std::array<std::array<float, N>, 2> table = {};
    for (int i = 0; i < N; ++i) table[0][i] = weight_at<Scaled>(a, i), table[1][i] = weight_at<Scaled>(b, i);
    return table;
  }();
};

// Row p has the coefficients of the polynomial that is zero at every finite point but p.
struct Interpolate {
  static constexpr int size = side;

  static Line<side> forward(const Line<side>& d) {
    const Vector even_a = d[4] - bb * d[2], odd_a = d[3] - bb * d[1];
    const Vector even_b = d[4] - aa * d[2], odd_b = d[3] - aa * d[1];
    return {d[4] - (aa + bb) * d[2] + (aa * bb) * d[0],
            even_a + a * odd_a,
            even_a - a * odd_a,
            even_b + b * odd_b,
            even_b - b * odd_b,
            d[5] - (aa + bb) * d[3] + (aa * bb) * d[1]};
  }

  static Line<side> transposed(const Line<side>& m) {
    const Vector even_a = m[1] + m[2], odd_a = m[1] - m[2], even_b = m[3] + m[4], odd_b = m[3] - m[4];
    return {(aa * bb) * m[0],
            (aa * bb) * m[5] - (a * bb) * odd_a - (b * aa) * odd_b,
            -(aa + bb) * m[0] - bb * even_a - aa * even_b,
            a * odd_a + b * odd_b - (aa + bb) * m[5],
            m[0] + even_a + even_b,
            m[5]};
  }
};

[[gnu::always_inline]] inline Vector load(const float* from) {
  Vector value;
  std::memcpy(&value, from, sizeof value);
  return value;
}
[[gnu::always_inline]] inline void store(float* to, Vector value) { std::memcpy(to, &value, sizeof value); }

// Applies `line` to each column of the square read(i, j), and then to each row, and calls write(i, j, value).
template <int From, int To, class Transform, class Read, class Write>
[[gnu::always_inline]] inline void transform_square(Transform line, Read read, Write write) {
  std::array<Line<From>, To> rows;
  TALLY_UNROLL for (int j = 0; j < From; ++j) {
    Line<From> column;
    TALLY_UNROLL for (int i = 0; i < From; ++i) column[i] = read(i, j);
    const Line<To> done = line(column);
    TALLY_UNROLL for (int i = 0; i < To; ++i) rows[i][j] = done[i];
  }
  TALLY_UNROLL for (int i = 0; i < To; ++i) {
    const Line<To> done = line(rows[i]);
    TALLY_UNROLL for (int j = 0; j < To; ++j) write(i, j, done[j]);
  }
}

// The 36 points of a square lie `stride` apart.
template <class Transform, class Read>
[[gnu::always_inline]] inline void to_points(float* out, Index stride, Read read) {
  transform_square<Transform::size, side>(
      Transform::forward, read, [=](int i, int j, Vector value) { store(out + (i * side + j) * stride, value); });
}

template <class Transform, class Write>
[[gnu::always_inline]] inline void from_points(const float* in, Index stride, Write write) {
  transform_square<side, Transform::size>(
      Transform::transposed, [=](int i, int j) { return load(in + (i * side + j) * stride); }, write);
}

}  // namespace tally::kernels::cpu::winograd
