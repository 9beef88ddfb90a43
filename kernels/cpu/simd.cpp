// GCC 12 mistakes the deliberately undefined registers in its own AVX-512 headers for uninitialised variables.
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wignored-attributes"
#endif

#include "tally/kernels/cpu/simd.h"

#include <Eigen/Core>
#include <algorithm>
#include <limits>
#include <numbers>
#include <unsupported/Eigen/SpecialFunctions>

namespace tally::kernels::cpu {
namespace {

namespace ei = Eigen::internal;

template <class T>
using Packet = typename ei::packet_traits<T>::type;
static_assert(sizeof(Packet<float>) == vector_bytes && sizeof(Packet<double>) == vector_bytes);

template <class T, int Rows, int Vectors>
[[gnu::noinline]] void multiply_block(const T* const* a, const T* b, std::span<const Step> steps, const T* start,
                                      T* out, Index out_stride) {
  using P = Packet<T>;
  P sums[Rows][Vectors];
  TALLY_UNROLL for (int i = 0; i < Rows; ++i) {
    TALLY_UNROLL for (int v = 0; v < Vectors; ++v) {
      sums[i][v] = ei::pset1<P>(start ? start[i] : T(0));
      __builtin_prefetch(out + i * out_stride + v * lanes<T>, 1);
    }
  }
  for (const Step step : steps) {
    P right[Vectors];
    TALLY_UNROLL for (int v = 0; v < Vectors; ++v) right[v] = ei::ploadu<P>(b + step.b + v * lanes<T>);
    TALLY_UNROLL for (int i = 0; i < Rows; ++i) {
      const P left = ei::pset1<P>(a[i][step.a]);
      TALLY_UNROLL for (int v = 0; v < Vectors; ++v) sums[i][v] = ei::pmadd(left, right[v], sums[i][v]);
    }
  }
  TALLY_UNROLL for (int i = 0; i < Rows; ++i) {
    TALLY_UNROLL for (int v = 0; v < Vectors; ++v) {
      T* to = out + i * out_stride + v * lanes<T>;
      ei::pstoreu(to, start ? sums[i][v] : ei::padd(sums[i][v], ei::ploadu<P>(to)));
    }
  }
}

// Takes the rows in blocks of falling powers of two.
template <class T, int Rows>
void multiply_rows(std::span<const T* const> a, const T* b, Index vectors, std::span<const Step> steps, const T* start,
                   T* out, Index out_stride) {
  constexpr std::array blocks{multiply_block<T, Rows, 1>, multiply_block<T, Rows, 2>, multiply_block<T, Rows, 3>};
  while (a.size() >= Rows) {
    blocks[vectors - 1](a.data(), b, steps, start, out, out_stride);
    if (a.size() == Rows) return;
    a = a.subspan(Rows);
    out += Rows * out_stride;
    if (start) start += Rows;
  }
  if constexpr (Rows > 1) multiply_rows<T, Rows / 2>(a, b, vectors, steps, start, out, out_stride);
}

template <class T, int Rows>
void dot_block(const T* const* a, std::span<const T* const> b, Index length, T* out, Index a_stride, Index b_stride) {
  using P = Packet<T>;
  const Index columns = std::ssize(b), whole = length - length % lanes<T>;
  const T* column[dot_columns];  // missing ones repeat the last
  P sums[Rows][dot_columns];
  TALLY_UNROLL for (int j = 0; j < dot_columns; ++j) {
    column[j] = b[std::min<Index>(j, columns - 1)];
    TALLY_UNROLL for (int i = 0; i < Rows; ++i) sums[i][j] = ei::pset1<P>(T(0));
  }
  const auto add = [&](auto load) {
    P left[Rows];
    TALLY_UNROLL for (int i = 0; i < Rows; ++i) left[i] = load(a[i]);
    TALLY_UNROLL for (int j = 0; j < dot_columns; ++j) {
      const P right = load(column[j]);
      TALLY_UNROLL for (int i = 0; i < Rows; ++i) sums[i][j] = ei::pmadd(left[i], right, sums[i][j]);
    }
  };
  for (Index k = 0; k < whole; k += lanes<T>) add([&](const T* row) { return ei::ploadu<P>(row + k); });
  if (whole < length) {  // the last vector overlaps the one before, so the lanes already counted are cleared
    const P fresh = ei::pcmp_le(ei::pset1<P>(T(whole + lanes<T> - length)), ei::plset<P>(T(0)));
    add([&](const T* row) { return ei::pand(fresh, ei::ploadu<P>(row + length - lanes<T>)); });
  }
  TALLY_UNROLL for (int i = 0; i < Rows; ++i) {
    TALLY_UNROLL for (int j = 0; j < dot_columns; ++j) {
      if (j < columns) out[i * a_stride + j * b_stride] += ei::predux(sums[i][j]);
    }
  }
}

// Transposes a square: in each block of 2 × 2, then of 4 × 4 and so on, the top right and bottom left corners swap.
// Eigen 3.4's takes twice as long with AVX-512.
template <int Corner, class Vector, int... Lane>
[[gnu::always_inline]] inline void swap_corners(Vector* rows, std::integer_sequence<int, Lane...> all) {
  constexpr int side = sizeof...(Lane);
  TALLY_UNROLL for (int i = 0; i < side; ++i) {
    if (i & Corner) continue;
    const Vector top = rows[i], bottom = rows[i + Corner];
    rows[i] = __builtin_shufflevector(top, bottom, (Lane & Corner ? side + Lane - Corner : Lane)...);
    rows[i + Corner] = __builtin_shufflevector(top, bottom, (Lane & Corner ? side + Lane : Lane + Corner)...);
  }
  if constexpr (2 * Corner < side) swap_corners<2 * Corner>(rows, all);
}

// exp(x) = 2^n exp(r), with Cephes's polynomial for exp(r). Eigen's spends most of its time on arguments whose 2^n is
// no normal number, which never come here.
Packet<float> moderate_exp(Packet<float> x) {
  using P = Packet<float>;
  typedef std::uint32_t Bits __attribute__((vector_size(vector_bytes)));
  const auto all = [](float value) { return ei::pset1<P>(value); };
  const P shifter = all(0x1.8p23F);  // adding it rounds to a whole number, and leaves that in the lowest bits
  const P shifted = ei::pmadd(x, all(std::numbers::log2e_v<float>), shifter), n = ei::psub(shifted, shifter);
  const P r = ei::pmadd(n, all(2.12194440e-4F), ei::pmadd(n, all(-0.693359375F), x));  // ln 2 in two parts
  P series = all(1.9875691500e-4F);
  TALLY_UNROLL for (const float c :
                    {1.3981999507e-3F, 8.3334519073e-3F, 4.1665795894e-2F, 1.6666665459e-1F, .5F, 1.F, 1.F}) {
    series = ei::pmadd(series, r, all(c));
  }
  return P(Bits(series) + (Bits(shifted) << 23));
}

[[maybe_unused]] Packet<double> moderate_exp(Packet<double> x) { return ei::pexp(x); }

template <Formula F, class T>
T exactly(T x) {
  return is_slope(F) ? evaluate<F>(T(1), x) : evaluate<F>(x, x);
}

// Eigen's approximations clamp or flush extreme arguments, so they are trusted only in (low, high). The rare element
// outside it, NaN included, is done again by the scalar formula.
template <Formula F, class T, class Approximation>
[[gnu::flatten]] void approximate(T* out, const T* in, Index count, T low, T high, Approximation approximation) {
  using P = Packet<T>;
  const auto one_vector = [&](T* to, const T* from) {
    const P x = ei::ploadu<P>(from);
    P trusted = ei::pand(ei::pcmp_lt(ei::pset1<P>(low), x), ei::pcmp_lt(x, ei::pset1<P>(high)));
    P y = approximation(ei::pand(trusted, x));
    if constexpr (F == Formula::exp) {  // masked scores are far from rare in a softmax, and give exactly 0
      const P vanishes = ei::pcmp_lt(x, ei::pset1<P>(2 * low));
      y = ei::pandnot(y, vanishes);
      trusted = ei::por(trusted, vanishes);
    }
    ei::pstoreu(to, y);
    if (!ei::predux_any(ei::pandnot(ei::pset1<P>(T(-1)), trusted))) return;
    T arguments[lanes<T>];
    ei::pstoreu(arguments, x);
    for (Index i = 0; i < lanes<T>; ++i) {
      if (!(low < arguments[i] && arguments[i] < high)) to[i] = exactly<F>(arguments[i]);
    }
  };
  // Blocks that are trusted throughout skip the test, and their constants stay in registers.
  constexpr Index block = 8 * lanes<T>;
  Index at = 0;
  for (; at + block <= count; at += block) {
    int doubtful = 0;
#pragma omp simd reduction(| : doubtful)
    for (Index i = 0; i < block; ++i) doubtful |= !(low < in[at + i]) | !(in[at + i] < high);
    if (doubtful) break;
    for (Index i = at; i < at + block; i += lanes<T>) ei::pstoreu(out + i, approximation(ei::ploadu<P>(in + i)));
  }
  for (; at + lanes<T> <= count; at += lanes<T>) one_vector(out + at, in + at);
  if (at == count) return;
  T rest[lanes<T>];
  ei::pstoreu(rest, ei::pset1<P>(T(1)));
  copy_row(rest, in + at, count - at);
  one_vector(rest, rest);
  copy_row(out + at, rest, count - at);
}

template <Formula F, class T>
void apply_formula(T* out, const T* in, Index count) {
  using P = Packet<T>;
  using Has = ei::packet_traits<T>;
  using Limits = std::numeric_limits<T>;
  constexpr T exp_limit = sizeof(T) == 4 ? 86 : 700;
  constexpr T erf_limit = 4, cdf_limit = erf_limit / root_half, logit_limit = 9.8;  // gelu_logit(9.8) < exp_limit
  constexpr bool has_erf = Has::HasErf && sizeof(T) == 4;
  const auto within = [&](T low, T high, auto f) { approximate<F>(out, in, count, low, high, f); };
  const auto gate = [](auto x) -> P { return T(1) / (T(1) + moderate_exp(-x)); };
  const auto cdf = [](auto x) -> P { return ei::perf<decltype(x)>(x * T(root_half)) * T(0.5) + T(0.5); };
  if constexpr (F == Formula::exp && Has::HasExp) {
    within(-exp_limit, exp_limit, [](P x) { return moderate_exp(x); });
  } else if constexpr (F == Formula::sigmoid && Has::HasExp) {
    within(-exp_limit, exp_limit, gate);
  } else if constexpr (F == Formula::silu && Has::HasExp) {
    within(-exp_limit, exp_limit, [&](P x) { return x * gate(x); });
  } else if constexpr (F == Formula::silu_grad && Has::HasExp) {
    within(-exp_limit, exp_limit, [&](P x) { return gated_slope<P>(gate(x), x); });
  } else if constexpr (F == Formula::gelu_tanh && Has::HasExp) {
    within(-logit_limit, logit_limit, [&](P x) { return x * gate(gelu_logit<T>(x)); });
  } else if constexpr (F == Formula::gelu_tanh_grad && Has::HasExp) {
    within(-logit_limit, logit_limit,
           [&](P x) { return gated_slope<P>(gate(gelu_logit<T>(x)), x * gelu_logit_slope<T>(x)); });
  } else if constexpr (F == Formula::erf && has_erf) {
    within(-erf_limit, erf_limit, [](P x) { return ei::perf(x); });
  } else if constexpr (F == Formula::gelu && has_erf) {
    within(-cdf_limit, cdf_limit, [&](P x) { return x * cdf(x); });
  } else if constexpr (F == Formula::gelu_grad && has_erf) {
    within(-cdf_limit, cdf_limit, [&](P x) { return cdf(x) + x * T(normal_peak) * moderate_exp(x * x * T(-0.5)); });
  } else if constexpr (F == Formula::log && Has::HasLog) {
    within(Limits::min(), Limits::max(), [](P x) { return ei::plog(x); });
  } else if constexpr (F == Formula::tanh && Has::HasTanh) {
    within(-7, 7, [](P x) { return ei::ptanh(x); });
  } else if constexpr (F == Formula::sin && Has::HasSin && sizeof(T) == 4) {
    within(-1e4, 1e4, [](P x) { return ei::psin(x); });
  } else if constexpr (F == Formula::cos && Has::HasCos && sizeof(T) == 4) {
    within(-1e4, 1e4, [](P x) { return ei::pcos(x); });
  } else {
    for (Index i = 0; i < count; ++i) out[i] = exactly<F>(in[i]);
  }
}

}  // namespace

template <class T>
void Simd<T>::multiply(std::span<const T* const> a, const T* b, Index vectors, std::span<const Step> steps,
                       const T* start, T* out, Index out_stride) {
  // With 16 registers, the usual rows by two vectors are too few sums to hide the latency of a multiply-add.
  if constexpr (constexpr std::size_t tall = 6; vector_registers == 16) {
    for (; vectors == 2 && a.size() >= tall && a.size() != 2 * block_rows; a = a.subspan(tall)) {
      multiply_block<T, tall, 2>(a.data(), b, steps, start, out, out_stride);
      if (a.size() == tall) return;
      out += tall * out_stride;
      if (start) start += tall;
    }
  }
  multiply_rows<T, block_rows>(a, b, vectors, steps, start, out, out_stride);
}

template <class T>
void Simd<T>::dot(std::span<const T* const> a, std::span<const T* const> b, Index length, T* out, Index a_stride,
                  Index b_stride) {
  constexpr Index most = block_rows / 2;
  const Index rows = std::ssize(a);
  Index i = 0;
  if (length >= lanes<T>) {
    for (; i + most <= rows; i += most) dot_block<T, most>(&a[i], b, length, out + i * a_stride, a_stride, b_stride);
    for (; i < rows; ++i) dot_block<T, 1>(&a[i], b, length, out + i * a_stride, a_stride, b_stride);
  }
  for (; i < rows; ++i) {
    for (Index j = 0; j < std::ssize(b); ++j) {
      T sum = 0;
      for (Index k = 0; k < length; ++k) sum += a[i][k] * b[j][k];
      out[i * a_stride + j * b_stride] += sum;
    }
  }
}

template <class T>
void Simd<T>::transpose(T* out, Index out_stride, const T* in, Index in_stride, Index rows, Index columns) {
  constexpr int side = lanes<T>;
  if (rows < side || columns < side) {
    for (Index i = 0; i < rows; ++i) {
      for (Index j = 0; j < columns; ++j) out[j * out_stride + i] = in[i * in_stride + j];
    }
    return;
  }
  const bool along_in = in_stride >= out_stride;  // follow the lines of the larger array, for the prefetcher's sake
  for (Index outer = 0; outer < (along_in ? rows : columns); outer += side) {
    for (Index inner = 0; inner < (along_in ? columns : rows); inner += side) {
      // The last squares overlap.
      const Index i = std::min(along_in ? outer : inner, rows - side),
                  j = std::min(along_in ? inner : outer, columns - side);
      typename VectorOf<T>::type square[side];
      const T* from = in + i * in_stride + j;
      TALLY_UNROLL for (int k = 0; k < side; ++k, from += in_stride) std::memcpy(&square[k], from, vector_bytes);
      swap_corners<1>(square, std::make_integer_sequence<int, side>{});
      T* to = out + j * out_stride + i;
      TALLY_UNROLL for (int k = 0; k < side; ++k, to += out_stride) std::memcpy(to, &square[k], vector_bytes);
    }
  }
}

template <class T>
void Simd<T>::apply(Formula formula, T* out, const T* in, Index count) {
  dispatch_formula<T>(formula, [&]<Formula F>() {
    if constexpr (has_simd_path(F)) apply_formula<F>(out, in, count);
  });
}

template struct Simd<float>;
template struct Simd<double>;

}  // namespace tally::kernels::cpu
