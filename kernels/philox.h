// The Philox4x32-10 generator (Salmon et al., "Parallel random numbers: as easy as 1, 2, 3") and its distributions.
#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "tally/kernels/scalar.h"

namespace tally::kernels {

template <class T>
struct Pair {
  T first, second;
};

// 128 random bits that depend on the arguments alone.
TALLY_HOST_DEVICE Pair<std::uint64_t> philox(std::uint64_t seed, std::uint64_t draw, std::uint64_t counter) {
  using U32 = std::uint32_t;
  using U64 = std::uint64_t;
  U32 c0 = U32(counter), c1 = U32(counter >> 32), c2 = U32(draw), c3 = U32(draw >> 32);
  U32 k0 = U32(seed), k1 = U32(seed >> 32);
#ifndef __CUDACC__
#pragma GCC unroll 10  // or a loop over counters is not vectorised
#endif
  for (int round = 0; round < 10; ++round, k0 += 0x9E3779B9, k1 += 0xBB67AE85) {
    const U64 p0 = U64{0xD2511F53} * c0, p1 = U64{0xCD9E8D57} * c2;
    c0 = U32(p1 >> 32) ^ c1 ^ k0;
    c1 = U32(p1);
    c2 = U32(p0 >> 32) ^ c3 ^ k1;
    c3 = U32(p0);
  }
  return {U64{c1} << 32 | c0, U64{c3} << 32 | c2};
}

// In [0, 1). Takes only as many bits as T holds, since more could round up to 1.
template <class T>
TALLY_HOST_DEVICE T unit_interval(std::uint64_t bits) {
  constexpr int digits = sizeof(T) == 4 ? 24 : 53;
  return T(Index(bits >> (64 - digits))) / T(Index{1} << digits);
}

inline constexpr double full_turn = 6.283185307179586;

// Elements 2 * pair and 2 * pair + 1 of a draw.
template <class T>
TALLY_HOST_DEVICE Pair<T> random_pair(const Random& r, Index pair) {
  const auto [a, b] = philox(r.seed, r.draw, std::uint64_t(pair));
  if (r.distribution == Random::integers) {
    const std::uint64_t low = r.low, range = std::uint64_t(r.high) - low;
    return {T(Index(low + a % range)), T(Index(low + b % range))};
  }
  using Real = std::conditional_t<std::is_integral_v<T>, double, T>;
  const Real u = unit_interval<Real>(a), v = unit_interval<Real>(b);
  if (r.distribution == Random::uniform) return {T(u), T(v)};
  const Real radius = std::sqrt(-2 * std::log(1 - u)), angle = Real(full_turn) * v;  // Box-Muller
  return {T(radius * std::cos(angle)), T(radius * std::sin(angle))};
}

}  // namespace tally::kernels
