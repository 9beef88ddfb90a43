// Transcendental functions of whole vectors.
#include <limits>
#include <numbers>

#include "tally/kernels/cpu/packets.h"
// After packets.h, whose pragmas it needs too.
#include <unsupported/Eigen/SpecialFunctions>

namespace tally::kernels::cpu {
namespace {

using Bits = VectorOf<std::uint32_t>::type;
constexpr float shifter = 0x1.8p23F;  // adding it rounds to a whole number, and leaves that in the lowest bits

// exp(x) = 2^n exp(r), with Cephes's polynomial for exp(r). Eigen's spends most of its time on arguments whose 2^n is
// no normal number, which never come here.
Packet<float> moderate_exp(Packet<float> x) {
  using P = Packet<float>;
  const auto all = [](float value) { return ei::pset1<P>(value); };
  const P shifted = ei::pmadd(x, all(std::numbers::log2e_v<float>), all(shifter)), n = shifted - shifter;
  const P r = ei::pmadd(n, all(2.12194440e-4F), ei::pmadd(n, all(-0.693359375F), x));  // ln 2 in two parts
  P series = all(1.9875691500e-4F);
  TALLY_UNROLL for (const float c :
                    {1.3981999507e-3F, 8.3334519073e-3F, 4.1665795894e-2F, 1.6666665459e-1F, .5F, 1.F, 1.F}) {
    series = ei::pmadd(series, r, all(c));
  }
  return P(Bits(series) + (Bits(shifted) << 23));
}

[[maybe_unused]] Packet<double> moderate_exp(Packet<double> x) { return ei::pexp(x); }

// sin(x + quarter turns), with Cephes's polynomials for the rest after the nearest quarter. GCC does not inline
// Eigen's.
template <unsigned Quarters>
Packet<float> moderate_sin(Packet<float> x) {
  using P = Packet<float>;
  const P shifted = x * (2 * std::numbers::inv_pi_v<float>)+shifter, n = shifted - shifter;
  // pi / 2 in parts whose products with n are exact, but for the last.
  const P r = x - n * 1.5703125F - n * 4.837512969970703125e-4F - n * 7.549533620476723e-8F - n * 2.563344068e-12F;
  const P z = r * r;
  const P sine = z == 0 ? r : r + r * z * (-1.6666654611e-1F + z * (8.3321608736e-3F + z * -1.9515295891e-4F));
  const P cosine = 1 + z * (-0.5F + z * (4.166664568e-2F + z * (-1.388731625e-3F + z * 2.443315712e-5F)));
  const Bits turns = Bits(shifted) + Quarters;
  return P(Bits((turns & 1) != 0 ? cosine : sine) ^ ((turns & 2) << 30));
}

// The second term is what rounding 1 + x has lost.
template <class T, class P>
P vector_log1p(P x) {
  const P sum = x + T(1);
  return sum == T(1) ? x : ei::plog(sum) + (x - (sum - T(1))) / sum;
}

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
  } else if constexpr (F == Formula::log1p && Has::HasLog) {
    within(-1, Limits::max(), [](P x) { return vector_log1p<T>(x); });
  } else if constexpr (F == Formula::softplus_tail && Has::HasLog && Has::HasExp) {
    within(-exp_limit, exp_limit, [](P x) { return vector_log1p<T>(moderate_exp(-ei::pabs(x))); });
  } else if constexpr (F == Formula::tanh && Has::HasTanh) {
    within(-7, 7, [](P x) { return ei::ptanh(x); });
  } else if constexpr ((F == Formula::sin || F == Formula::cos) && sizeof(T) == 4) {
    within(-1e4, 1e4, [](P x) { return moderate_sin<F == Formula::cos>(x); });
  } else {
    for (Index i = 0; i < count; ++i) out[i] = exactly<F>(in[i]);
  }
}

}  // namespace

template <class T>
void apply(Formula formula, T* out, const T* in, Index count) {
  dispatch_formula<T>(formula, [&]<Formula F>() {
    if constexpr (has_simd_path(F)) apply_formula<F>(out, in, count);
  });
}

template void apply(Formula, float*, const float*, Index);
template void apply(Formula, double*, const double*, Index);

}  // namespace tally::kernels::cpu
