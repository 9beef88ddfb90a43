#include "tally/kernels/cpu/tiling.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "tally/kernels/cpu/parallel.h"
#include "tally/kernels/cpu/simd.h"

namespace tally::kernels::cpu {
namespace {

// How many of 0, stride, 2 * stride... lie below `limit`, up to `most`.
Index count_below(Index limit, Index stride, Index most) {
  return limit <= 0 ? 0 : std::min(stride == 1 ? limit : ceil_div(limit, stride), most);
}

// Calls row(place in the buffer, place in the array, length, parity) on each row of a box that lies inside the array.
// With `interleaved`, the two copies along the width count as one dense row, which starts in the copy named by
// `parity`.
template <class T, class Row>
void for_packed_rows(const Packing& p, const T* data, Index channels, const Box& box, bool interleaved, Row row) {
  const WindowDims& c = p.dims;
  const Index4 array_pitch{p.image_stride, c[2].size * c[3].size, c[3].size, 1};
  const Index plane = plane_size(c), channel_size = p.channel_size();
  const auto one_copy = [&](Index buffer, const Index4& tap) {
    Index array = 0, parity = 0;
    Index4 count, step;
    for (int d = 0; d < 4; ++d) {
      const bool both = interleaved && d == 3;
      const Index start = c[d].at(box.start[d], tap[d]), stride = both ? 1 : c[d].stride;
      const Index extent = box.extent[d] << both, first = count_below(-start, stride, extent);
      count[d] = count_below(c[d].size - start, stride, extent) - first;
      if (count[d] <= 0) return;
      step[d] = stride * array_pitch[d];
      array += (start + first * stride) * array_pitch[d];
      buffer += (first >> both) * p.pitch[d];
      parity = first & both;
    }
    const Index4 pitch = p.pitch;
    if (step[3] == 1 && !interleaved && step[2] == count[3] && pitch[2] == count[3])
      count[3] *= std::exchange(count[2], 1);
    const Index ahead = count[1] > 1 ? step[1] : plane;
    for (Index image = 0; image < count[0]; ++image) {
      for (Index channel = 0; channel < channels; ++channel) {
        for (Index z = 0; z < count[1]; ++z) {
          Index b = buffer + image * pitch[0] + channel * channel_size + z * pitch[1];
          Index a = array + image * step[0] + channel * plane + z * step[1];
          for (Index y = 0; y < count[2]; ++y, b += pitch[2], a += step[2]) {
            // Rows lie too far apart for the hardware to see the next ones coming.
            prefetch(data + a + ahead, count[3] * step[3]);
            row(b, a, count[3], parity);
          }
        }
      }
    }
  };
  for (Index d = 0; d < c[1].count; ++d) {
    for (Index h = 0; h < c[2].count; ++h) {
      for (Index w = 0; w < (interleaved ? 1 : c[3].count); ++w) {
        one_copy(((d * c[2].count + h) * c[3].count + w) * p.copy_size, {0, d, h, w});
      }
    }
  }
}

// Calls move(element of the buffer, element of the array) on the elements of a box whose width has a stride.
template <class B, class A, class Move>
void move_strided(const Packing& p, B* buffer, A* array, Index channels, const Box& box, Move move) {
  const WindowDim width = p.dims[3];
  if (width.stride != 2 || width.count != 2 || width.step != 1) {
    return for_packed_rows(p, array, channels, box, false, [=](Index b, Index a, Index length, Index) {
      for (Index i = 0; i < length; ++i) move(buffer[b + i], array[a + i * width.stride]);
    });
  }
  // Even and odd elements move together, as a shuffle of whole vectors.
  for_packed_rows(p, array, channels, box, true,
                  [=, copy_size = p.copy_size](Index b, Index a, Index length, Index parity) {
                    B *first = buffer + b + parity * copy_size, *second = buffer + b + (parity ? 1 : copy_size);
                    A* row = array + a;
                    const Index pairs = length / 2;
                    in_pieces<lanes<B>>(pairs, [=](Index at, auto size) {
#pragma omp simd
                      for (Index i = 0; i < decltype(size)::value; ++i) {
                        move(first[at + i], row[2 * (at + i)]);
                        move(second[at + i], row[2 * (at + i) + 1]);
                      }
                    });
                    if (length % 2) move(first[pairs], row[length - 1]);
                  });
}

}  // namespace

WindowDims input_window(const Convolution& c) {
  const Window& w = c.window;
  WindowDims dims{{{c.batch}}};
  for (int d = 0; d < 3; ++d) dims[d + 1] = {w.input[d], -w.padding[d], w.stride[d], w.kernel[d], w.dilation[d]};
  return dims;
}

WindowDims output_window(const Convolution& c) {
  return {{{c.batch}, {c.window.output[0]}, {c.window.output[1]}, {c.window.output[2]}}};
}

template <class T>
void Packing::pack(T* buffer, const T* array, Index channels, const Box& box) const {
  if (dims[3].stride > 1) return move_strided(*this, buffer, array, channels, box, [](T& b, T a) { b = a; });
  for_packed_rows(*this, array, channels, box, false,
                  [=](Index b, Index a, Index n, Index) { copy_row(buffer + b, array + a, n); });
}

template <class T>
void Packing::unpack(const T* buffer, T* array, Index channels, const Box& box) const {
  if (dims[3].stride > 1) return move_strided(*this, buffer, array, channels, box, [](T b, T& a) { a = b; });
  for_packed_rows(*this, array, channels, box, false,
                  [=](Index b, Index a, Index n, Index) { copy_row(array + a, buffer + b, n); });
}

Tiling::Tiling(const WindowDims& taps, const Index4& grid, const TileLimits& limits)
    : taps_(taps), grid_(grid), limits_(limits), tile_(grid) {
  // Start from one whole image and shrink it until it fits, keeping rows long for as long as possible.
  tile_[0] = 1;
  for (lay_out(); !fits() && product(tile_) > 4 * limits.lanes; lay_out()) {
    const bool flat = tile_[1] * tile_[2] <= 4 && tile_[3] > tile_[1] * tile_[2];
    const int d = flat ? 3 : tile_[1] > tile_[2] ? 1 : 2;
    tile_[d] = ceil_div(grid[d], ceil_div(grid[d], tile_[d] * 7 / 8));
  }
  // Small images go several to a tile. Each tile costs its whole vectors, and about two more to set up.
  constexpr Index enough = 512;
  Index best = 1, least = INT64_MAX;
  for (; tile_[0] == 1 || (tile_[0] <= grid[0] && fits() && run(tile_) <= enough); ++tile_[0], lay_out()) {
    const Index cost = ceil_div(grid[0], tile_[0]) * (ceil_div(run(tile_), limits.lanes) + 2);
    if (cost < least) least = cost, best = tile_[0];
  }
  tile_[0] = best;
  lay_out();
  for (int d = 0; d < 4; ++d) counts_[d] = ceil_div(grid[d], tile_[d]);
}

bool Tiling::fits() const { return input_size() <= limits_.elements && product(tile_) <= limits_.points; }

void Tiling::lay_out() {
  input_.dims = taps_;
  for (int d = 0; d < 4; ++d) {
    const WindowDim& t = taps_[d];
    // Taps that are a whole number of strides apart share a copy, and read it at different shifts.
    const Index common = std::gcd(t.stride, t.step), copies = std::min(t.count, t.stride / common);
    shift_[d] = t.step / common;
    halo_[d] = (t.count - 1) / copies * shift_[d];
    slack_ = halo_[d] + limits_.lanes;
    // The zeros that start a row can also end the row before.
    if (d == 3 && t.stride == 1 && tile_[d] == grid_[d]) {
      halo_[d] -= std::clamp<Index>(std::min(-t.origin, t.at(grid_[d], 0) + halo_[d] - t.size), 0, halo_[d]);
    }
    // A copy for each tap needs no halo. That is smaller if the taps lie far apart, and along a short row it saves
    // computing the gaps.
    const bool sparse = copies * (tile_[d] + halo_[d]) > t.count * tile_[d];
    const bool wasteful = d == 3 && 6 * halo_[d] > tile_[d] &&
                          copies * halo_[d] * limits_.multiply_adds > 16 * limits_.lanes * (t.count - copies);
    if (sparse || wasteful || (d == 3 && limits_.dense)) {
      slack_ = limits_.lanes;
      halo_[d] = 0;
    } else {
      input_.dims[d].count = copies;
    }
  }
  const Index width = tile_[3] + halo_[3], row = tile_[0] * width, sheet = (tile_[2] + halo_[2]) * row;
  input_.image_stride = limits_.array_channels * plane_size(taps_);
  input_.pitch = {width, sheet, row, 1};
  input_.copy_size = odd_lines<float>((tile_[1] + halo_[1]) * sheet);
}

Box Tiling::box(Index tile) const {
  Box box;
  for (int d = 3; d >= 0; tile /= counts_[d--]) {
    box.start[d] = cut(grid_[d], counts_[d], tile % counts_[d]);
    box.extent[d] = cut(grid_[d], counts_[d], tile % counts_[d] + 1) - box.start[d];
  }
  return box;
}

Index Tiling::tap_offset(Index d, Index h, Index w) const {
  const Index4 tap{0, d, h, w};
  Index copy = 0, offset = 0;
  for (int i = 1; i < 4; ++i) {
    const Index copies = input_.dims[i].count;
    copy = copy * copies + tap[i] % copies;
    offset += tap[i] / copies * shift_[i] * input_.pitch[i];
  }
  return copy * input_.copy_size + offset;
}

Index Tiling::footprint(Index points) const {
  const Index rows = std::min(taps_[2].count * points, input_.dims[2].count * (halo_[2] * input_.pitch[2] + points));
  return taps_[1].count * rows * input_.dims[3].count;
}

template <class T>
void Tiling::pack(T* buffer, const T* array, Index channels, const Box& box, Box& held) const {
  Box reach = box;
  bool zeros_moved = held.extent[0] == 0;
  for (int d = 1; d < 4; ++d) {
    const WindowDim& c = input_.dims[d];
    reach.extent[d] += halo_[d];
    const bool padded = c.at(box.start[d], 0) < 0 || c.at(box.start[d] + reach.extent[d] - 1, c.count - 1) >= c.size;
    zeros_moved |= padded && box.start[d] != held.start[d];
  }
  if (zeros_moved) std::fill_n(buffer, input_size(), T(0));
  input_.pack(buffer, array, channels, reach);
  held = box;
}

Packing Tiling::on_grid(const WindowDims& dims, Index array_channels) const {
  const Index sheet = round_up(run(tile_), limits_.lanes);
  return {dims, array_channels * plane_size(dims), {input_.pitch[0], sheet, input_.pitch[2], 1}, tile_[1] * sheet};
}

template void Packing::pack(float*, const float*, Index, const Box&) const;
template void Packing::pack(double*, const double*, Index, const Box&) const;
template void Packing::unpack(const float*, float*, Index, const Box&) const;
template void Packing::unpack(const double*, double*, Index, const Box&) const;
template void Tiling::pack(float*, const float*, Index, const Box&, Box&) const;
template void Tiling::pack(double*, const double*, Index, const Box&, Box&) const;

}  // namespace tally::kernels::cpu
