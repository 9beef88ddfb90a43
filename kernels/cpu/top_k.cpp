// The best few elements of each line, or all of them in order.
#include <bit>
#include <numeric>
#include <utility>

#include "tally/kernels/cpu/cpu_backend.h"
#include "tally/kernels/cpu/parallel.h"

namespace tally::kernels::cpu {
namespace {

// Gives each element an unsigned key, which is lower for a better one.
template <class T>
class Ranking {
 public:
  using Key = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;

  explicit Ranking(const TopK& t) : flip_(t.largest ? ~Key{0} : 0), of_nan_(t.largest || t.nan_first ? 0 : ~Key{0}) {}

  Key operator()(T value) const {
    constexpr Key sign = ~(~Key{0} >> 1);
    const Key bits = std::bit_cast<Key>(value + T(0));  // the sum turns -0 into 0
    const Key ascending = std::is_floating_point_v<T> && bits & sign ? ~bits : bits ^ sign;
    return value != value ? of_nan_ : ascending ^ flip_;
  }

 private:
  Key flip_, of_nan_;
};

// Leaves the best k positions of a line in `best`, in order. Until then it is a heap with the worst on top.
template <class T>
void top_by_heap(Ranking<T> key, const T* in, Index length, Index stride, Index k, Index* best) {
  const auto beats = [&](Index i, Index j) {
    return std::pair(key(in[i * stride]), i) < std::pair(key(in[j * stride]), j);
  };
  std::iota(best, best + k, 0);
  std::make_heap(best, best + k, beats);
  auto worst = key(in[best[0] * stride]);
  constexpr Index block = 64;
  for (Index at = k; at < length; at += block) {
    const Index end = std::min(at + block, length);
    if (stride == 1 && end - at == block) {  // most blocks hold no contender, which SIMD sees at a glance
      auto lowest = worst;
#pragma omp simd reduction(min : lowest)
      for (Index i = 0; i < block; ++i) lowest = std::min(lowest, key(in[at + i]));
      if (lowest == worst) continue;
    }
    for (Index i = at; i < end; ++i) {
      if (key(in[i * stride]) >= worst) continue;
      std::pop_heap(best, best + k, beats);
      best[k - 1] = i;
      std::push_heap(best, best + k, beats);
      worst = key(in[best[0] * stride]);
    }
  }
  std::sort_heap(best, best + k, beats);
}

// The single best of one long line, as the best of each thread's stretch.
template <class T>
Index best_of_line(Scratch& scratch, Ranking<T> key, const T* in, Index length) {
  const int parts = part_count(length, length);
  Index* found = Workspace<Index>(scratch, 1, parts)[0];
  for_parts(parts, length, [&](int part, Index begin, Index end) {
    top_by_heap(key, in + begin, end - begin, 1, 1, found + part);
    found[part] += begin;
  });
  return *std::min_element(found, found + parts, [&](Index i, Index j) { return key(in[i]) < key(in[j]); });
}

template <class T>
void best_of_columns(Ranking<T> key, const T* in, Index length, Index inner, Index columns, Index* __restrict best) {
  typename Ranking<T>::Key lowest[strip_width];
  for (Index j = 0; j < columns; ++j) lowest[j] = key(in[j]), best[j] = 0;
  for (Index i = 1; i < length; ++i) {
#pragma omp simd
    for (Index j = 0; j < columns; ++j) {
      const auto candidate = key(in[i * inner + j]);
      best[j] = candidate < lowest[j] ? i : best[j];
      lowest[j] = std::min(lowest[j], candidate);
    }
  }
}

template <class T>
struct Ranked {
  typename Ranking<T>::Key key;
  typename Ranking<T>::Key position;
};

// A stable radix sort, from the lowest digit up. Returns whichever of the two arrays ends up with the result.
template <int Bits, class Item>
const Item* radix_sort(Item* items, Item* spare, Index count) {
  using Key = decltype(Item::key);
  Key varying = 0;
  for (Index i = 0; i < count; ++i) varying |= items[i].key ^ items[0].key;
  for (int shift = std::countr_zero(varying); shift < int(std::bit_width(varying)); shift += Bits) {
    const auto digit = [shift](const Item& item) { return item.key >> shift & ((1 << Bits) - 1); };
    Key starts[1 << Bits] = {};
    for (Index i = 0; i < count; ++i) ++starts[digit(items[i])];
    std::exclusive_scan(std::begin(starts), std::end(starts), starts, Key{0});
    for (Index i = 0; i < count; ++i) spare[starts[digit(items[i])]++] = items[i];
    std::swap(items, spare);
  }
  return items;
}

template <class T>
void top_of_lines(Scratch& scratch, const TopK& t) {
  const Ranking<T> key(t);
  const T* all = static_cast<const T*>(t.in);
  const Index length = t.axis.length, inner = t.axis.inner, lines = t.axis.outer * inner;
  if (t.k == 1 && lines == 1 && length >= 2 * least_work) {
    *t.indices = best_of_line(scratch, key, all, length);
    return;
  }
  if (t.k == 1 && inner > 1) {
    return for_strips(t.axis, 1, [&](Index o, Index first, Index columns) {
      best_of_columns(key, all + o * length * inner + first, length, inner, columns, t.indices + o * inner + first);
    });
  }
  // Sorting pays for more than a small share of a line. Without its workspace, the heap gives the same.
  const bool may_sort = t.k >= 32 && 32 * t.k >= length && length <= INT32_MAX;
  const int parts = part_count(lines, lines * length * (may_sort ? 16 : 1));
  auto* ranked = static_cast<Ranked<T>*>(may_sort ? scratch.try_take(parts * 2 * length * sizeof(Ranked<T>)) : nullptr);
  const Workspace<Index> heaps(scratch, parts, !ranked && inner > 1 ? t.k : 0);
  for_parts(parts, lines, [&](int part, Index begin, Index end) {
    for (Index line = begin; line < end; ++line) {
      const T* in = all + line / inner * length * inner + line % inner;
      Index* out = t.indices + line / inner * t.k * inner + line % inner;
      if (ranked) {
        Ranked<T>* items = ranked + part * 2 * length;
        for (Index i = 0; i < length; ++i) items[i] = {key(in[i * inner]), typename Ranking<T>::Key(i)};
        const auto* sorted =
            (length < 4096 ? radix_sort<8, Ranked<T>> : radix_sort<11, Ranked<T>>)(items, items + length, length);
        for (Index i = 0; i < t.k; ++i) out[i * inner] = Index(sorted[i].position);
      } else {
        Index* best = heaps[part] ? heaps[part] : out;
        top_by_heap(key, in, length, inner, t.k, best);
        for (Index i = 0; best != out && i < t.k; ++i) out[i * inner] = best[i];
      }
    }
  });
}

}  // namespace

void CpuBackend::top_k(Scratch& scratch, const TopK& t) {
  dispatch_number(t.dtype, [&]<class T>(T) { top_of_lines<T>(scratch, t); });
}

}  // namespace tally::kernels::cpu
