// Element-wise kernels: formulas, conversions and random numbers.
#pragma once

#include "tally/kernels/coalesce.h"
#include "tally/kernels/cuda/cuda_backend.h"
#include "tally/kernels/cuda/launch.h"
#include "tally/kernels/philox.h"

namespace tally::kernels::cuda {

// Neighbouring elements that one instruction loads or stores.
template <class T>
struct alignas(16) Pack {
  static constexpr int width = 16 / sizeof(T);
  T lanes[width];
};

// In `loop`, array 0 is the output and array a + 1 is in[a].
template <class T>
struct MapArrays {
  Loop<4> loop;
  T* out;
  const T* in[3];
  T number[3];  // stands in for a null input

  TALLY_HOST_DEVICE T element(int a, Index at) const { return in[a] ? in[a][at] : number[a]; }

  TALLY_HOST_DEVICE Pack<T> pack(int a, Index at) const {
    if (in[a] && loop.strides[0][a + 1] == 1) return *reinterpret_cast<const Pack<T>*>(in[a] + at);
    Pack<T> repeated;
    for (T& lane : repeated.lanes) lane = element(a, at);
    return repeated;
  }
};

template <Formula F, class T>
struct MapPacks {
  MapArrays<T> x;

  TALLY_HOST_DEVICE void operator()(Index item) const {
    Index at[4];
    x.loop.locate(item * Pack<T>::width, at);
    const Pack<T> a = x.pack(0, at[1]);
    constexpr int inputs = arity(F);
    const Pack<T> b = inputs > 1 ? x.pack(1, at[2]) : a, c = inputs > 2 ? x.pack(2, at[3]) : a;
    Pack<T> result;
    for (int i = 0; i < Pack<T>::width; ++i) result.lanes[i] = evaluate<F, T>(a.lanes[i], b.lanes[i], c.lanes[i]);
    *reinterpret_cast<Pack<T>*>(x.out + at[0]) = result;
  }
};

// For what does not come in packs. One kernel serves every formula, which saves much compile time, and costs little
// since all threads take the same branch.
template <class T>
struct MapSingles {
  MapArrays<T> x;
  Formula formula;
  Index first;

  TALLY_HOST_DEVICE void operator()(Index item) const {
    Index at[4];
    x.loop.locate(first + item, at);
    x.out[at[0]] = evaluate_any(formula, x.element(0, at[1]), x.element(1, at[2]), x.element(2, at[3]));
  }
};

// How many packs the loop starts with. Each array's rows must be dense and aligned, or one repeated element.
template <class T>
Index count_packs(const MapArrays<T>& x) {
  constexpr Index width = Pack<T>::width, worth_two_launches = 4096;
  const Loop<4>& loop = x.loop;
  if (loop.sizes[0] % width != 0 && (loop.rank > 1 || loop.count < worth_two_launches)) return 0;
  for (int a = 0; a < 4; ++a) {
    const T* data = a == 0 ? x.out : x.in[a - 1];
    if (a > 0 && loop.strides[0][a] == 0) continue;
    if (loop.strides[0][a] != 1 || reinterpret_cast<std::uintptr_t>(data) % sizeof(Pack<T>) != 0) return 0;
    for (int d = 1; d < loop.rank; ++d) {
      if (loop.strides[d][a] % width != 0) return 0;
    }
  }
  return loop.count / width;
}

inline SmallMap small_map(const Map& m, const Loop<4>& loop) {
  const auto array = [&](const void* data, int a) {
    return SmallMap::Array{data, loop.rank > 1 ? loop.strides[1][a] : 0, loop.strides[0][a]};
  };
  SmallMap small = {m.formula, m.dtype, int(loop.count), int(loop.sizes[0]), array(m.out, 0), {}, {}, {}};
  for (int a = 0; a < arity(m.formula); ++a) {
    small.in[a] = array(m.in[a].data, a + 1);
    small.real[a] = m.in[a].real;
    small.integer[a] = m.in[a].integer;
  }
  return small;
}

template <class T>
void map_elements(Stream& stream, const Map& m) {
  MapArrays<T> x = {};
  const Index* strides[4] = {m.out_strides};
  x.out = static_cast<T*>(m.out);
  for (int a = 0; a < arity(m.formula); ++a) {
    x.in[a] = static_cast<const T*>(m.in[a].data);
    x.number[a] = number_of<T>(m.in[a]);
    if (x.in[a]) strides[a + 1] = m.in[a].strides;
  }
  x.loop = coalesce(m.rank, m.sizes, strides);
  const bool valid = takes(m.formula, m.dtype);  // or else dispatch_formula throws
  if (valid && x.loop.rank <= 2 && x.loop.count <= stream.limits().small_map) return stream.hold(small_map(m, x.loop));
  Gpu& gpu = stream.flushed();
  const Index packs = count_packs(x), packed = packs * Pack<T>::width;
  dispatch_formula<T>(m.formula, [&]<Formula F>() { launch_threads(gpu, packs, MapPacks<F, T>{x}); });
  launch_threads(gpu, x.loop.count - packed, MapSingles<T>{x, m.formula, packed});
}

template <class To, class From>
struct ConvertBody {
  Loop<2> loop;
  To* out;
  const From* in;
  From number;

  TALLY_HOST_DEVICE void operator()(Index item) const {
    Index at[2];
    loop.locate(item, at);
    out[at[0]] = convert_value<To>(in ? in[at[1]] : number);
  }
};

template <class T>
struct RandomBody {
  Random draw;

  TALLY_HOST_DEVICE void operator()(Index pair) const {
    const Pair<T> values = random_pair<T>(draw, pair);
    T* out = static_cast<T*>(draw.out) + 2 * pair;
    out[0] = values.first;
    if (2 * pair + 1 < draw.count) out[1] = values.second;
  }
};

void CudaBackend::map(Scratch&, const Map& m) {
  dispatch(m.dtype, [&]<class T>(T) { map_elements<T>(stream_, m); });
}

void CudaBackend::convert(Scratch& scratch, const Convert& c) {
  if (c.to == c.from) return map(scratch, {Formula::identity, c.to, c.rank, c.sizes, c.out, c.out_strides, {c.in}});
  const Index* const strides[2] = {c.out_strides, c.in.data ? c.in.strides : nullptr};
  const Loop<2> loop = coalesce(c.rank, c.sizes, strides);
  dispatch(c.to, [&]<class To>(To) {
    dispatch(c.from, [&]<class From>(From) {
      const auto* in = static_cast<const From*>(c.in.data);
      launch_threads(stream_.flushed(), loop.count,
                     ConvertBody<To, From>{loop, static_cast<To*>(c.out), in, number_of<From>(c.in)});
    });
  });
}

void CudaBackend::random(Scratch&, const Random& r) {
  dispatch_number(r.dtype,
                  [&]<class T>(T) { launch_threads(stream_.flushed(), ceil_div(r.count, 2), RandomBody<T>{r}); });
}

}  // namespace tally::kernels::cuda
