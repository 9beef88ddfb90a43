// Random numbers. Reals are made as in random_pair, but a block at a time so that each stage is vectorised. That may
// round a normal one differently.
#include "tally/kernels/cpu/cpu_backend.h"
#include "tally/kernels/cpu/parallel.h"
#include "tally/kernels/cpu/simd.h"
#include "tally/kernels/philox.h"

namespace tally::kernels::cpu {
namespace {

constexpr Index pairs_at_once = 256;

template <class T>
void draw_pairs(const Random r, Index first, Index count, T* __restrict out) {
  T u[pairs_at_once], v[pairs_at_once];
  if (std::is_integral_v<T> || r.distribution == Random::integers) {
    for (Index i = 0; i < count; ++i) {
      const Pair<T> pair = random_pair<T>(r, first + i);
      u[i] = pair.first, v[i] = pair.second;
    }
  } else if constexpr (std::is_floating_point_v<T>) {
    for (Index i = 0; i < count; ++i) {
      const Pair<std::uint64_t> bits = philox(r.seed, r.draw, std::uint64_t(first + i));
      u[i] = unit_interval<T>(bits.first), v[i] = unit_interval<T>(bits.second);
    }
    if (r.distribution == Random::normal) {
      T cosines[pairs_at_once];
      for (Index i = 0; i < count; ++i) u[i] = 1 - u[i], v[i] *= T(full_turn);
      apply(Formula::log, u, u, count);
      apply(Formula::cos, cosines, v, count);
      apply(Formula::sin, v, v, count);
      for (Index i = 0; i < count; ++i) {
        const T radius = std::sqrt(-2 * u[i]);
        u[i] = radius * cosines[i], v[i] *= radius;
      }
    }
  }
  const Index whole = std::min(count, r.count / 2 - first);
  for (Index i = 0; i < whole; ++i) out[2 * i] = u[i], out[2 * i + 1] = v[i];
  if (whole < count) out[2 * whole] = u[whole];
}

}  // namespace

void CpuBackend::random(Scratch&, const Random& r) {
  dispatch_number(r.dtype, [&]<class T>(T) {
    parallel_for(ceil_div(r.count, 2), 8 * r.count, [&](Index begin, Index end) {
      for (Index pair = begin; pair < end; pair += pairs_at_once)
        draw_pairs(r, pair, std::min(pairs_at_once, end - pair), static_cast<T*>(r.out) + 2 * pair);
    });
  });
}

}  // namespace tally::kernels::cpu
