// Max pooling, with neighbouring windows of a row in the lanes of a vector. It uses the compiler's vector types, since
// Eigen's packets have no shuffle and no integers to match each real type.
#include <limits>

#include "tally/kernels/cpu/cpu_backend.h"
#include "tally/kernels/cpu/parallel.h"
#include "tally/kernels/cpu/simd.h"

namespace tally::kernels::cpu {
namespace {

// Lane i gets in[at + i * stride]. With a constant Stride of 1 or 2 that is whole vectors, which must lie within
// [0, size). Otherwise lanes outside it get anything.
template <class Values, int Stride, class T, int... I>
Values load_strided(const T* in, Index size, Index at, Index stride, std::integer_sequence<int, I...>) {
  if constexpr (Stride == 0) return Values{in[std::clamp<Index>(at + I * stride, 0, size - 1)]...};
  Values low, high;
  std::memcpy(&low, in + at, sizeof low);
  if constexpr (Stride == 1) return low;
  std::memcpy(&high, in + at + lanes<T>, sizeof high);
  return __builtin_shufflevector(low, high, 2 * I...);
}

// The taps [first, last) of dimension `d` that fall inside the input, for the window that starts at `start`.
std::pair<Index, Index> taps_inside(const Window& w, int d, Index start) {
  Index first = 0, last = w.kernel[d];
  while (start + first * w.dilation[d] < 0) ++first;
  while (start + (last - 1) * w.dilation[d] >= w.input[d]) --last;
  return {first, last};
}

// The distance from a window's first tap to its last.
Index window_span(const Window& w) {
  Index span = 0;
  for (int d = 0; d < 3; ++d) span = span * w.input[d] + (w.kernel[d] - 1) * w.dilation[d];
  return span;
}

// Pools one row of windows at a time, in the order of the output.
template <class T>
class RowPooler {
 public:
  RowPooler(const MaxPool& p, Index begin, Index end)
      : p_(p), w_(p.window), area_(w_.input[1] * w_.input[2]), volume_(w_.input[0] * area_), size_(p.planes * volume_) {
    const Index outputs = w_.output[0] * w_.output[1] * w_.output[2];
    written_ = begin * outputs;
    limit_ = end * outputs;
    for (Index i = 0; i < lanes<T>; ++i) lane_starts_[i] = Offset(std::min(i, w_.output[2] - 1) * w_.stride[2]);
  }

  // Stride and Side are the window's, where they are known at compile time, or else 0. A known Side is a flat square.
  // Those pass over NaNs, which is much quicker, and return false if they may have met one.
  template <int Stride, int Side>
  [[gnu::flatten, gnu::noinline]] bool pool_planes(Index begin, Index end) const {
    RowPooler local = *this;  // a copy that the stores cannot alias
    const Window& w = local.w_;
    const Index reach = window_span(w) + w.input[2] + w.padding[2] + 2 * lanes<T>;  // of a row's vectors
    for (Index plane = begin * volume_; plane < end * local.volume_; plane += local.volume_) {
      for (Index d = 0, z = -w.padding[0]; d < w.output[0]; ++d, z += w.stride[0]) {
        for (Index h = 0, y = -w.padding[1]; h < w.output[1]; ++h, y += w.stride[1]) {
          const Index first = plane + z * local.area_ + y * w.input[2];
          // NOLINTNEXTLINE(bugprone-branch-clone): they are the same only where no size is known
          if (first < w.padding[2] || first + reach > local.size_) [[unlikely]] {
            local.pool_row<0, 0>(plane, z, y);
          } else {
            local.pool_row<Stride, Side>(plane, z, y);
          }
        }
      }
    }
    bool met_none = true;
    for (Index i = 0; i < lanes<T>; ++i)
      met_none &= local.sum_[i] == local.sum_[i];  // NOLINT(misc-redundant-expression)
    return met_none;
  }

 private:
  using Offset = std::conditional_t<sizeof(T) == 4, std::int32_t, Index>;
  using Limits = std::numeric_limits<T>;
  using Values = typename VectorOf<T>::type;
  using Offsets = typename VectorOf<Offset>::type;
  using Columns = typename VectorOf<std::make_unsigned_t<Offset>>::type;
  static constexpr T lowest = Limits::has_infinity ? -Limits::infinity() : Limits::lowest();

  template <int Stride, int Side>
  void pool_row(Index plane, Index z, Index y) {
    const Index width = w_.input[2];
    for (Index column = 0; column < w_.output[2]; column += lanes<T>) {
      const Index x = column * w_.stride[2] - w_.padding[2], corner = z * area_ + y * width + x;
      Values best = Values{} + lowest;
      Offsets where{};
      Values sum{};
      // Backwards and with >=, so that the first maximum wins even if it is the lowest value.
      const auto consider = [&](Index line, Index i) {
        const Values values =
            load_strided<Values, Stride>(static_cast<const T*>(p_.in), size_, plane + corner + line + i, w_.stride[2],
                                         std::make_integer_sequence<int, lanes<T>>{});
        const auto inside = Columns(lane_starts_ + Offset(x + i)) < std::make_unsigned_t<Offset>(width);
        const auto take = [&](Values value, auto wins) {
          best = wins ? value : best;
          where = wins ? Offsets{} + Offset(line + i) : where;
        };
        if constexpr (Side > 0) {
          sum += values;
          const Values value = w_.padding[2] == 0 ? values : inside ? values : Values{} + Limits::quiet_NaN();
          take(value, value >= best);
        } else {
          take(values, ((values >= best) | (values != values)) & inside);  // NOLINT(misc-redundant-expression): NaN
        }
      };
      if constexpr (Side > 0) {
        for (Index j = Side; j-- > 0;) {
          if (y + j < 0 || y + j >= w_.input[1]) continue;
          for (Index i = Side; i-- > 0;) consider(j * width, i);
        }
        sum_ += sum;
      } else {
        const auto [z_first, z_last] = taps_inside(w_, 0, z);
        const auto [y_first, y_last] = taps_inside(w_, 1, y);
        for (Index k = z_last; k-- > z_first;) {
          for (Index j = y_last; j-- > y_first;) {
            const Index line = k * w_.dilation[0] * area_ + j * w_.dilation[1] * width;
            for (Index i = w_.kernel[2]; i-- > 0;) consider(line, i * w_.dilation[2]);
          }
        }
      }
      write(best, where + lane_starts_, corner, std::min(lanes<T>, w_.output[2] - column));
    }
  }

  void write(Values best, Offsets where, Index corner, Index count) {
    T* out = static_cast<T*>(p_.out) + written_;
    if (written_ + lanes<T> <= limit_) [[likely]] {  // whole vectors, whose excess the next row overwrites
      std::memcpy(out, &best, sizeof best);
      if (p_.indices) {
        Index* indices = p_.indices + written_;
        Offset offsets[lanes<T>];
        std::memcpy(offsets, &where, sizeof where);
#pragma omp simd
        for (Index i = 0; i < lanes<T>; ++i) indices[i] = corner + offsets[i];
      }
    } else {
      for (Index i = 0; i < count; ++i) out[i] = best[i];
      for (Index i = 0; p_.indices && i < count; ++i) p_.indices[written_ + i] = corner + where[i];
    }
    written_ += count;
  }

  MaxPool p_;
  Window w_;
  Index area_, volume_, size_;  // of the input
  Index written_, limit_;       // in the output
  Offsets lane_starts_;
  Values sum_{};  // of all that was read, which one NaN spoils
};

template <class T>
void pool_planes(const MaxPool& p, Index begin, Index end) {
  const Window& w = p.window;
  const RowPooler<T> pooler(p, begin, end);
  if constexpr (std::is_same_v<T, float>) {  // the two usual windows are unrolled
    const bool square = w.kernel[0] == 1 && w.kernel[1] == w.kernel[2] && w.dilation[1] * w.dilation[2] == 1;
    if (square && w.stride[2] == 2 && w.kernel[2] == 2 && pooler.template pool_planes<2, 2>(begin, end)) return;
    if (square && w.stride[2] == 2 && w.kernel[2] == 3 && pooler.template pool_planes<2, 3>(begin, end)) return;
  }
  w.stride[2] == 1   ? pooler.template pool_planes<1, 0>(begin, end)
  : w.stride[2] == 2 ? pooler.template pool_planes<2, 0>(begin, end)
                     : pooler.template pool_planes<0, 0>(begin, end);
}

}  // namespace

void CpuBackend::max_pool(Scratch&, const MaxPool& p) {
  const Window& w = p.window;
  const Index span = window_span(w) + 2 * (w.input[2] + w.padding[2]);
  Index work = p.planes;
  for (int d = 0; d < 3; ++d) work *= w.output[d] * w.kernel[d];
  if (p.dtype == DType::f32 && span > INT32_MAX) {
    throw Failure("expected a row of windows to span under 2^31 elements, got " + std::to_string(span));
  }
  dispatch_number(p.dtype, [&]<class T>(T) {
    parallel_for(p.planes, work, [&](Index begin, Index end) { pool_planes<T>(p, begin, end); });
  });
}

}  // namespace tally::kernels::cpu
