// A convolution's weight gradient: for each tap of each input channel, a sum over the grid of x times y.
#include <numeric>
#include <utility>

#include "tally/kernels/cpu/cpu_backend.h"
#include "tally/kernels/cpu/parallel.h"
#include "tally/kernels/cpu/simd.h"
#include "tally/kernels/cpu/tiling.h"
#include "tally/kernels/cpu/winograd.h"

namespace tally::kernels::cpu {
namespace {

// The weights are cut into blocks whose sums, laid out [input channel, tap, output channel], stay in cache while the
// tiles pass. Vectors run along the output channels or, where those are too few, along the grid.
template <class T>
struct WeightPlan {
  WeightPlan(const Convolution& c, int threads)
      : inputs(c.in_channels / c.groups),
        outputs(c.out_channels / c.groups),
        taps(window_size(input_window(c))),
        along_grid(outputs < lanes<T>),
        output_block(along_grid ? outputs : even_share(ceil_div(outputs, lanes<T>), 2 * block_vectors) * lanes<T>),
        output_blocks(ceil_div(outputs, output_block)),
        pitch(along_grid ? outputs : odd_lines<T>(output_block)),
        input_block(even_share(inputs, elements / (taps * output_block),
                               threads / std::gcd(threads, c.groups * output_blocks))),
        input_blocks(ceil_div(inputs, input_block)),
        tiling(input_window(c), {c.batch, c.window.output[0], c.window.output[1], c.window.output[2]},
               {.channels = input_block,
                .array_channels = c.in_channels,
                .elements = elements,
                .points = std::min<Index>(elements / 2 / output_block, 4096),
                .lanes = along_grid ? lanes<T> : 1,
                .multiply_adds = along_grid ? outputs * taps : 0}),
        y(tiling.on_grid(output_window(c), c.out_channels)) {}

  static constexpr Index elements = tile_bytes / sizeof(T);
  Index inputs, outputs, taps;  // channels are those of one group
  bool along_grid;
  Index output_block, output_blocks;
  Index pitch;  // of the rows of output channels
  Index input_block, input_blocks;
  Tiling tiling;
  Packing y;
};

// One thread's buffers, and the two ways of adding a tile to its sums.
template <class T>
struct WeightWorker {
  const WeightPlan<T>& plan;
  const Index* row_offsets;  // of each [input channel, tap] in `x`
  T *x, *y, *sums;
  Step* steps;
  Box held{};
  Index4 stepped{};  // the extent that `steps` lists

  std::span<const T* const> point_at_rows(const T** pointers, Index first, Index count, Index offset) const {
    for (Index i = 0; i < count; ++i) pointers[i] = x + row_offsets[first + i] + offset;
    return {pointers, pointers + count};
  }

  void add_along_grid(const T* y_array, const Box& box, Index rows, Index channels) {
    std::fill_n(y, channels * plan.y.copy_size, T(0));  // so that the gaps between rows add nothing
    plan.y.pack(y, y_array, channels, box);
    for (Index z = 0; z < box.extent[1]; ++z) {
      const T *left[lanes<T>], *right[dot_columns];
      for (Index c = 0; c < channels; ++c) left[c] = y + c * plan.y.copy_size + z * plan.y.pitch[1];
      for (Index row = 0; row < rows; row += dot_columns) {
        const auto taps =
            point_at_rows(right, row, std::min(dot_columns, rows - row), z * plan.tiling.input().pitch[1]);
        Simd<T>::dot({left, left + channels}, taps, plan.tiling.run(box.extent), sums + row * channels, 1, channels);
      }
    }
  }

  void add_along_channels(const T* y_array, const Box& box, Index rows, Index channels) {
    transpose_y(y_array, box, channels);
    const Index points = product(box.extent), chunks = ceil_div(points, 128);  // a chunk of y stays in L1
    for (Index chunk = 0; chunk < chunks; ++chunk) {
      const std::span<const Step> some(steps + cut(points, chunks, chunk), steps + cut(points, chunks, chunk + 1));
      for (Index c = 0, vectors; c < channels; c += vectors * lanes<T>) {
        vectors = next_vectors(ceil_div(channels - c, lanes<T>));
        constexpr Index at_once = 48;  // whole blocks of any height
        for (Index row = 0; row < rows; row += at_once) {
          const T* left[at_once];
          Simd<T>::multiply(point_at_rows(left, row, std::min(at_once, rows - row), 0), y + c, vectors, some, nullptr,
                            sums + row * plan.pitch + c, plan.pitch);
        }
      }
    }
  }

  // Lays a box of y out as [point, channel], and lists where each point lies in it and in `x`.
  void transpose_y(const T* y_array, const Box& box, Index channels) {
    const WindowDims& grid = plan.y.dims;
    const Index4 &extent = box.extent, &pitch = plan.tiling.input().pitch;
    const Index rows_at_once = extent[3] == grid[3].size ? extent[2] : 1, block = plan.pitch;
    const bool listed = std::exchange(stepped, extent) == extent;
    Index point = 0;
    for (Index n = 0; n < extent[0]; ++n) {
      for (Index z = 0; z < extent[1]; ++z) {
        for (Index h = 0; h < extent[2]; ++h, point += extent[3]) {
          for (Index w = 0; !listed && w < extent[3]; ++w) {
            steps[point + w] = {n * pitch[0] + z * pitch[1] + h * pitch[2] + w, (point + w) * block};
          }
          if (h > 0 && rows_at_once > 1) continue;
          const Index place = ((box.start[1] + z) * grid[2].size + box.start[2] + h) * grid[3].size + box.start[3];
          Simd<T>::transpose(y + point * block, block, y_array + (box.start[0] + n) * plan.y.image_stride + place,
                             plane_size(grid), channels, rows_at_once * extent[3]);
        }
      }
    }
  }
};

template <class T>
void weight_gradient(Scratch& scratch, const Convolution& c, T* w, const T* x, const T* y) {
  const WindowDims x_combs = input_window(c);
  const Index x_plane = plane_size(x_combs), y_plane = plane_size(output_window(c));
  const Index row_size = c.in_channels / c.groups * window_size(x_combs), size = c.out_channels * row_size;
  const int threads = part_count(INT64_MAX, c.batch * y_plane * (c.out_channels + size / multiply_adds_per_element));
  const WeightPlan<T> plan(c, threads);
  // With few blocks, the tiles are shared out too, and each slice of them sums into weights of its own. Small weights
  // can afford several slices for each thread.
  const Index blocks = c.groups * plan.output_blocks * plan.input_blocks, tiles = plan.tiling.count();
  const Index slices_each =
      threads > 1 ? std::clamp<Index>(std::min(plan.elements / size, tiles / threads / 2), 1, 8) : 1;
  const Index slices = std::clamp<Index>(threads * slices_each / blocks, 1, tiles);
  const int parts = static_cast<int>(std::min<Index>(threads, blocks * slices));

  const Index most_rows = plan.input_block * plan.taps, points = product(plan.tiling.largest());
  const Index y_size = plan.pitch * (plan.along_grid ? plan.y.copy_size : points);
  const Workspace<T> packed_x(scratch, parts, plan.tiling.input_size()), packed_y(scratch, parts, y_size);
  const Workspace<T> sums(scratch, parts, most_rows * plan.pitch), partial(scratch, slices - 1, size);
  const Workspace<Step> steps(scratch, parts, plan.along_grid ? 0 : points);
  Index* row_offsets = Workspace<Index>(scratch, 1, most_rows)[0];
  for (Index row = 0, width = x_combs[3].count, height = x_combs[2].count; row < most_rows; ++row) {
    row_offsets[row] = row < plan.taps ? plan.tiling.tap_offset(row / width / height, row / width % height, row % width)
                                       : row_offsets[row - plan.taps] + plan.tiling.input().channel_size();
  }

  for_pieces(parts, blocks * slices, blocks * slices, [&](int part, Index begin, Index end) {
    WeightWorker<T> worker{plan, row_offsets, packed_x[part], packed_y[part], sums[part], steps[part]};
    std::fill_n(worker.y, y_size, T(0));  // lanes past the last channel are computed too, and denormals there are slow
    for (Index unit = begin; unit < end; ++unit) {
      const Index slice = unit / blocks, block = unit % blocks, group = block / plan.input_blocks / plan.output_blocks;
      const Index input = block % plan.input_blocks * plan.input_block;
      const Index output = block / plan.input_blocks % plan.output_blocks * plan.output_block;
      const Index inputs = std::min(plan.input_block, plan.inputs - input), rows = inputs * plan.taps;
      const Index outputs = std::min(plan.output_block, plan.outputs - output),
                  y_channel = group * plan.outputs + output;
      std::fill_n(worker.sums, rows * plan.pitch, T(0));
      for (Index tile = cut(tiles, slices, slice); tile < cut(tiles, slices, slice + 1); ++tile) {
        const Box box = plan.tiling.box(tile);
        plan.tiling.pack(worker.x, x + (group * plan.inputs + input) * x_plane, inputs, box, worker.held);
        if (plan.along_grid) {
          worker.add_along_grid(y + y_channel * y_plane, box, rows, outputs);
        } else {
          worker.add_along_channels(y + y_channel * y_plane, box, rows, outputs);
        }
      }
      T* to = (slice == 0 ? w : partial[slice - 1]) + y_channel * row_size + input * plan.taps;
      Simd<T>::transpose(to, row_size, worker.sums, plan.pitch, rows, outputs);
    }
  });
  add_slices(w, partial[0], size, partial.pitch(), slices - 1);
}

}  // namespace

void CpuBackend::conv_weight(Scratch& scratch, const Convolution& c, void* w, const void* x, const void* y) {
  if (winograd::convolve_if_better(scratch, c, winograd::Result::w, w, x, y, nullptr)) return;
  dispatch_real(c.dtype, [&]<class T>(T) {
    weight_gradient(scratch, c, static_cast<T*>(w), static_cast<const T*>(x), static_cast<const T*>(y));
  });
}

}  // namespace tally::kernels::cpu
