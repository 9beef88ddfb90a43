// Cuts a convolution into tiles, and packs a tile's input so that each tap of the window is one constant offset for
// every output. Padding becomes real zeros, and a stride becomes several copies that each hold every stride-th element.
// Neighbouring outputs then read neighbouring memory, as a matrix product would, and no im2col matrix is needed. With 3
// taps, stride 2 and padding 1:
//
//   input     a b c d e f           output    y0 y1 y2
//   copy 0    0 b d f               tap 0     0  b  d      copy 0
//   copy 1    a c e                 tap 1     a  c  e      copy 1
//                                   tap 2     b  d  f      copy 0, shifted by 1
#pragma once

#include <algorithm>
#include <array>

#include "tally/kernels/scalar.h"

namespace tally::kernels::cpu {

// What a kernel may fill of a core's first cache, and with each of its buffers, of the second.
inline constexpr Index l1_bytes = 24 << 10, tile_bytes = 256 << 10;

// The size of equal pieces of at most `most` (but at least 1). Several pieces come to a multiple of `multiple`.
inline Index even_share(Index count, Index most, Index multiple = 1) {
  return count <= most ? count : ceil_div(count, round_up(ceil_div(count, std::max<Index>(most, 1)), multiple));
}

// An odd number of cache lines. Rows that far apart spread over the sets of a cache.
template <class T>
Index odd_lines(Index count) {
  constexpr Index line = 64 / sizeof(T);
  return (ceil_div(count, line) | 1) * line;
}

// One value for each of image, depth, height and width.
using Index4 = std::array<Index, 4>;

inline Index product(const Index4& f) { return f[0] * f[1] * f[2] * f[3]; }

// One dimension of a window that slides over an array: `count` taps, `step` apart, for each point of the output grid.
struct WindowDim {
  Index size, origin = 0, stride = 1, count = 1, step = 1;

  Index at(Index point, Index tap) const { return origin + point * stride + tap * step; }
};

using WindowDims = std::array<WindowDim, 4>;

inline Index plane_size(const WindowDims& c) { return c[1].size * c[2].size * c[3].size; }
inline Index window_size(const WindowDims& c) { return c[1].count * c[2].count * c[3].count; }

WindowDims input_window(const Convolution&);   // x, under the kernel's taps
WindowDims output_window(const Convolution&);  // y, which is the grid itself

struct Box {
  Index4 start, extent;
};

// A box of an array as it lies in a buffer: [channel, tap of each dimension, depth, height, image, width]. Images lie
// side by side within a row, so that small ones still fill vectors.
struct Packing {
  WindowDims dims;
  Index image_stride;  // in the array
  Index4 pitch;        // in the buffer
  Index copy_size;

  Index channel_size() const { return window_size(dims) * copy_size; }

  // Both skip places outside the array. `array` points at the first channel of the first image.
  template <class T>
  void pack(T* buffer, const T* array, Index channels, const Box&) const;
  template <class T>
  void unpack(const T* buffer, T* array, Index channels, const Box&) const;
};

struct TileLimits {
  Index channels;  // packed at once
  Index array_channels;
  Index elements;       // in the packed tile
  Index points;         // of the grid
  Index lanes;          // of the vectors that run along the grid; 1 if none do
  Index multiply_adds;  // for each point and packed channel
  bool dense = false;   // leave no gaps between rows, whatever that costs in packing
};

class Tiling {
 public:
  Tiling(const WindowDims& taps, const Index4& grid, const TileLimits&);

  Index count() const { return product(counts_); }
  Box box(Index tile) const;
  const Index4& largest() const { return tile_; }

  const Packing& input() const { return input_; }
  Index input_size() const { return limits_.channels * input_.channel_size() + slack_; }
  Index tap_offset(Index d, Index h, Index w) const;
  Index footprint(Index points) const;  // the elements of one channel that so many neighbouring points read

  // Packs what `box` reads. `held` is the box that was last packed in this buffer, whose zeros may still be in place.
  template <class T>
  void pack(T* buffer, const T* array, Index channels, const Box& box, Box& held) const;

  // The span of one depth of a box, first point to last. It takes in the gaps between rows, whose results are dropped.
  Index run(const Index4& extent) const {
    return (extent[2] - 1) * input_.pitch[2] + (extent[0] - 1) * input_.pitch[0] + extent[3];
  }

  // A packing for an array that is written or read on the grid, with rows that line up with the input's.
  Packing on_grid(const WindowDims& dims, Index array_channels) const;

 private:
  void lay_out();
  bool fits() const;

  WindowDims taps_;
  Index4 grid_;
  TileLimits limits_;
  Index4 tile_, counts_;
  Index4 shift_;  // how far a tap lies from the previous one in the same copy
  Index4 halo_;   // how far a copy reaches beyond the tile
  Index slack_;   // how far the last vector of the last channel may read beyond it
  Packing input_;
};

}  // namespace tally::kernels::cpu
