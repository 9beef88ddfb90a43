// Convolution and its data gradient. Both are one product: rows of weights, read where they lie, times a packed tile.
#include <numeric>

#include "tally/kernels/cpu/cpu_backend.h"
#include "tally/kernels/cpu/parallel.h"
#include "tally/kernels/cpu/simd.h"
#include "tally/kernels/cpu/tiling.h"
#include "tally/kernels/cpu/winograd.h"

namespace tally::kernels::cpu {
namespace {

// Each point of a grid reads the input in the window `taps`, and writes the output in the window `phases`. Along a
// dimension, phase p weighs tap t with element p + first_weight + t * weight_step of the kernel, if it has one.
struct Correlation {
  WindowDims taps, phases;
  Index4 grid, kernel, first_weight, weight_step;
  Index groups, inputs, outputs;      // channels in each group
  Index input_stride, output_stride;  // between channels, in the weights
};

Correlation forward_correlation(const Convolution& c) {
  const Window& w = c.window;
  const Index4 kernel{1, w.kernel[0], w.kernel[1], w.kernel[2]};
  const Index inputs = c.in_channels / c.groups;
  return {.taps = input_window(c),
          .phases = output_window(c),
          .grid = {c.batch, w.output[0], w.output[1], w.output[2]},
          .kernel = kernel,
          .first_weight = {0, 0, 0, 0},
          .weight_step = {1, 1, 1, 1},
          .groups = c.groups,
          .inputs = inputs,
          .outputs = c.out_channels / c.groups,
          .input_stride = product(kernel),
          .output_stride = inputs * product(kernel)};
}

// Elements of x that are a stride apart are reached by the same taps. Each such phase is therefore a convolution of y
// with stride 1 and a part of the kernel, reversed, and no zeros need be put between the elements of y.
Correlation data_correlation(const Convolution& c) {
  Correlation r = forward_correlation(c);
  std::swap(r.taps, r.phases);
  std::swap(r.inputs, r.outputs);
  std::swap(r.input_stride, r.output_stride);
  for (int d = 1; d < 4; ++d) {
    WindowDim &x = r.phases[d], &y = r.taps[d];
    const Index common = std::gcd(x.stride, x.step), period = x.stride / common;
    y.count = ceil_div(x.count, period);
    y.step = x.step / common;
    x.count = std::min(x.count, period);
    // The grid runs from the first point whose last phase is inside x to the last point whose first phase is.
    const Index reach = x.at(0, x.count - 1), first = reach > 0 ? -(reach / x.stride) : ceil_div(-reach, x.stride);
    x.origin = x.at(first, 0);
    y.origin = first - (y.count - 1) * y.step;
    r.grid[d] = std::max<Index>((x.size - 1 - x.origin) / x.stride + 1, 1);
    r.first_weight[d] = (y.count - 1) * period;
    r.weight_step[d] = -period;
  }
  return r;
}

// The steps of the sums of phases that are computed together, in the order [tap depth, tap row, channel, tap column].
struct Pass {
  Index4 first_tap;  // 1 where the kernel is too short to give these phases a weight for tap 0
  const Step* steps;
  Index steps_per_row;
};

// Part of a tile's product: some output channels of one group, from a chunk of its input channels.
template <class T>
struct Job {
  Box box;
  Index outputs;
  const T *weights = nullptr, *bias, *packed;  // at the first of those channels
  bool first_chunk = true;
  T* results;
  Index row_stride, depth_stride;  // in the results
};

// Input channels are taken in chunks, so that the part of the packed tile under a few vectors of outputs stays in L1
// while a band of output channels passes over it. The band's results wait in L2 for the next chunk.
template <class T>
class Correlator {
 public:
  Correlator(Scratch& scratch, const Correlation& c)
      : c_(c),
        phases_(window_size(c.phases)),
        // Phases that all have every tap can share a pass as channels do, which fills blocks when channels are few.
        together_(phases_ * window_size(c.taps) == product(c.kernel) ? phases_ : 1),
        block_(block_rows / std::gcd(block_rows, together_)),
        band_(round_up(even_share(c.outputs, most_rows / std::max(together_, std::min<Index>(phases_, 2))), block_)),
        chunk_(even_share(c.inputs, most_steps / window_size(c.taps))),
        tiling_(c.taps, c.grid,
                {.channels = chunk_,
                 .array_channels = c.groups * c.inputs,
                 .elements = tile_bytes / sizeof(T),
                 .points = Index(tile_bytes / sizeof(T)) / (band_ * phases_),
                 .lanes = lanes<T>,
                 .multiply_adds = std::min(band_, c.outputs) * product(c.kernel),
                 .dense = c.outputs >= 4 * c.inputs * c.kernel[3]}),
        output_(tiling_.on_grid(c.phases, c.groups * c.outputs)),
        passes_(Workspace<Pass>(scratch, 1, 2 * phases_ / together_)[0]),
        phase_weights_(Workspace<Index>(scratch, 1, phases_)[0]) {
    const Index l1 = l1_bytes / sizeof(T);
    chunk_ = even_share(c.inputs, std::min(chunk_, l1 / tiling_.footprint((block_vectors + 1) * lanes<T>)));
    if (chunk_ == c.inputs && tiling_.input_size() <= l1) band_ = block_;  // then the results can stay in L1 too
    // The data gradient reads weights across their rows, a few from each cache line. Unless they are small enough to
    // stay in cache, each chunk of them is transposed first.
    const Index taps = product(c.kernel), most = tile_bytes / sizeof(T);
    transposed_ = c.output_stride == taps && c.inputs * c.outputs * taps > most && chunk_ >= lanes<T> &&
                  band_ * taps * chunk_ <= 2 * most;
    tap_stride_ = transposed_ ? chunk_ : 1;
    input_stride_ = transposed_ ? 1 : c.input_stride;
    output_stride_ = transposed_ ? taps * chunk_ : c.output_stride;
    Step* steps = Workspace<Step>(scratch, 1, (chunk_ + c.inputs % chunk_) * taps / together_)[0];
    for (Index p = 0; p < phases_; ++p) {
      const Index columns = c.phases[3].count, rows = c.phases[2].count;
      const Index4 phase{0, p / columns / rows, p / columns % rows, p % columns};
      phase_weights_[p] = weight_offset(phase[1], phase[2], phase[3]);
      if (p % together_ != 0) continue;
      passes_[2 * p] = plan_pass(phase, chunk_, steps);
      passes_[2 * p + 1] = plan_pass(phase, c.inputs % chunk_, steps);
    }
  }

  // The unit of work is a block of output channels on a tile.
  void run(Scratch& scratch, T* out, const T* in, const T* weights, const T* bias) const {
    const Index blocks = ceil_div(c_.outputs, block_), units = tiling_.count() * c_.groups * blocks;
    const Index per_output = phases_ + c_.inputs * product(c_.kernel) / multiply_adds_per_element;
    const int parts = part_count(units, product(c_.grid) * c_.groups * c_.outputs * per_output);
    const Workspace<T> packed(scratch, parts, tiling_.input_size());
    const Workspace<T> results(scratch, parts, std::min(band_, c_.outputs) * output_.channel_size());
    const Workspace<T> transposed(scratch, parts, transposed_ ? band_ * output_stride_ : 0);
    // No more pieces than tiles, since each piece of a tile packs all of its input.
    for_pieces(parts, tiling_.count() * c_.groups, units, [&](int part, Index unit, Index end) {
      Buffers buffers{packed[part], results[part], transposed[part]};
      while (unit < end) {
        const Index group = unit / blocks % c_.groups, first = unit % blocks,
                    count = std::min(blocks - first, end - unit);
        const Index input = group * c_.inputs, output = group * c_.outputs;
        run_tile(buffers, tiling_.box(unit / blocks / c_.groups), first * block_,
                 std::min((first + count) * block_, c_.outputs), out + output * plane_size(c_.phases),
                 in + input * plane_size(c_.taps), weights + output * c_.inputs * product(c_.kernel),
                 bias ? bias + output : nullptr);
        unit += count;
      }
    });
  }

 private:
  static constexpr Index most_rows = 128, most_steps = 320;

  // One thread's buffers.
  struct Buffers {
    T *packed, *results, *weights;
    Box held{};
  };

  // Output channels [first, last) of one group on one tile. The pointers are at the group's first channel.
  void run_tile(Buffers& buffers, const Box& box, Index first, Index last, T* out, const T* in, const T* weights,
                const T* bias) const {
    const Index band = even_share(ceil_div(last - first, block_), band_ / block_) * block_;
    // Results that already have the output's layout, in whole vectors, are written straight to it.
    const Index plane = plane_size(c_.phases), width = c_.phases[3].size, area = c_.phases[2].size * width;
    const bool direct = chunk_ == c_.inputs && c_.phases[1].stride * c_.phases[2].stride * c_.phases[3].stride == 1 &&
                        output_.pitch[2] == width && box.extent[3] == width && tiling_.run(box.extent) % lanes<T> == 0;
    const Index corner = box.start[0] * output_.image_stride + box.start[1] * area + box.start[2] * width;
    for (Index output = first; output < last; output += band) {
      Job<T> job{.box = box,
                 .outputs = std::min(band, last - output),
                 .bias = bias ? bias + output : nullptr,
                 .packed = buffers.packed,
                 .results = direct ? out + output * plane + corner : buffers.results,
                 .row_stride = direct ? plane : output_.channel_size() / together_,
                 .depth_stride = direct ? area : output_.pitch[1]};
      for (Index input = 0; input < c_.inputs; input += chunk_) {
        const Index inputs = std::min(chunk_, c_.inputs - input);
        if (inputs < c_.inputs || output == first) {
          tiling_.pack(buffers.packed, in + input * plane_size(c_.taps), inputs, box, buffers.held);
        }
        const T* chunk = weights + output * c_.output_stride + input * c_.input_stride;
        if (transposed_)
          Simd<T>::transpose(buffers.weights, chunk_, chunk, c_.input_stride, inputs, job.outputs * c_.output_stride);
        job.weights = transposed_ ? buffers.weights : chunk;
        job.first_chunk = input == 0;
        for (Index p = 0; p < phases_; p += together_) sweep(job, p, passes_[2 * p + (inputs < chunk_)]);
      }
      if (!direct) output_.unpack(buffers.results, out + output * plane, job.outputs, box);
    }
  }

  Index weight_offset(Index d, Index h, Index w) const {
    return ((d * c_.kernel[2] + h) * c_.kernel[3] + w) * tap_stride_;
  }

  Pass plan_pass(const Index4& phase, Index channels, Step*& steps) const {
    Pass pass{{}, steps, 0};
    for (int d = 1; d < 4; ++d) pass.first_tap[d] = phase[d] + c_.first_weight[d] >= c_.kernel[d];
    const auto weight = [&](int d, Index tap) { return c_.first_weight[d] + tap * c_.weight_step[d]; };
    const Index columns = c_.taps[3].count - pass.first_tap[3], channel_size = tiling_.input().channel_size();
    pass.steps_per_row = channels * columns;
    for (Index d = pass.first_tap[1]; channels > 0 && d < c_.taps[1].count; ++d) {
      for (Index h = pass.first_tap[2]; h < c_.taps[2].count; ++h) {
        for (Index w = pass.first_tap[3]; w < c_.taps[3].count; ++w) {
          *steps++ = {weight_offset(weight(1, d), weight(2, h), weight(3, w)), tiling_.tap_offset(d, h, w)};
        }
        for (Index s = columns; s < pass.steps_per_row; ++s, ++steps) {
          *steps = {steps[-columns].a + input_stride_, steps[-columns].b + channel_size};
        }
      }
    }
    return pass;
  }

  // Leaves out the first and last rows of taps where, for rows [low, high] at depth z of a box, they read only padding.
  std::span<const Step> live_steps(const Pass& pass, const Box& box, Index z, Index low, Index high) const {
    const auto live_taps = [&](int d, Index from, Index to) {
      const WindowDim& taps = c_.taps[d];
      Index begin = pass.first_tap[d], end = taps.count;
      while (begin < end && taps.at(box.start[d] + to, begin) < 0) ++begin;
      while (begin < end && taps.at(box.start[d] + from, end - 1) >= taps.size) --end;
      return std::pair{begin - pass.first_tap[d], end - pass.first_tap[d]};
    };
    const auto [z_begin, z_end] = live_taps(1, z, z);
    const auto [y_begin, y_end] = live_taps(2, low, high);
    if (z_begin == z_end || y_begin == y_end) return {};
    const Index rows = c_.taps[2].count - pass.first_tap[2];
    return {pass.steps + (z_begin * rows + y_begin) * pass.steps_per_row,
            pass.steps + ((z_end - 1) * rows + y_end) * pass.steps_per_row};
  }

  void sweep(const Job<T>& job, Index first_phase, const Pass& pass) const {
    const Index4& pitch = tiling_.input().pitch;
    const Index run = tiling_.run(job.box.extent);
    for (Index row = 0, channel = 0, phase = 0; row < job.outputs * together_; row += most_rows) {
      const Index count = std::min(most_rows, job.outputs * together_ - row);
      const T* rows[most_rows];
      T start[most_rows];
      for (Index i = 0; i < count; ++i) {
        rows[i] = job.weights + channel * output_stride_ + phase_weights_[first_phase + phase];
        start[i] = job.bias ? job.bias[channel] : T(0);
        if (++phase == together_) phase = 0, ++channel;
      }
      for (Index z = 0; z < job.box.extent[1]; ++z) {
        T* results = job.results + first_phase * output_.copy_size + row * job.row_stride + z * job.depth_stride;
        for (Index at = 0, low = 0, high = 0, vectors; at < run; at += vectors * lanes<T>) {
          vectors = next_vectors(ceil_div(run - at, lanes<T>));
          while ((low + 1) * pitch[2] <= at) ++low;
          while ((high + 1) * pitch[2] < at + vectors * lanes<T>) ++high;
          Simd<T>::multiply({rows, rows + count}, job.packed + z * pitch[1] + at, vectors,
                            live_steps(pass, job.box, z, low, high), job.first_chunk ? start : nullptr, results + at,
                            job.row_stride);
        }
      }
    }
  }

  const Correlation& c_;
  Index phases_, together_;  // in all, and in a pass
  Index block_, band_;       // output channels: the fewest that fill blocks of rows, and the most held at once
  Index chunk_;              // input channels
  bool transposed_;
  Index tap_stride_, input_stride_, output_stride_;  // in the weights, as a job sees them
  Tiling tiling_;
  Packing output_;
  Pass* passes_;  // two for each: for a whole chunk, and for the channels left over
  Index* phase_weights_;
};

void correlate(Scratch& scratch, DType dtype, const Correlation& c, void* out, const void* in, const void* w,
               const void* bias) {
  dispatch_real(dtype, [&]<class T>(T) {
    Correlator<T>(scratch, c)
        .run(scratch, static_cast<T*>(out), static_cast<const T*>(in), static_cast<const T*>(w),
             static_cast<const T*>(bias));
  });
}

}  // namespace

void CpuBackend::conv_forward(Scratch& scratch, const Convolution& c, void* y, const void* x, const void* w,
                              const void* bias) {
  if (winograd::convolve_if_better(scratch, c, winograd::Result::y, y, x, w, bias)) return;
  correlate(scratch, c.dtype, forward_correlation(c), y, x, w, bias);
}

void CpuBackend::conv_data(Scratch& scratch, const Convolution& c, void* x, const void* y, const void* w,
                           const void* bias) {
  if (winograd::convolve_if_better(scratch, c, winograd::Result::x, x, y, w, bias)) return;
  const Correlation r = data_correlation(c);
  if (std::any_of(r.phases.begin(), r.phases.end(), [](const WindowDim& p) { return p.count < p.stride; })) {
    // Some phases have no taps, and hold the bias alone.
    const Index plane = plane_size(r.phases), sizes[]{c.batch, c.in_channels, plane};
    const Index strides[]{c.in_channels * plane, plane, 1}, bias_strides[]{0, 1, 0};
    map(scratch, {Formula::identity, c.dtype, 3, sizes, x, strides, {{{bias, bias_strides}}}});
  }
  correlate(scratch, c.dtype, r, x, y, w, bias);
}

}  // namespace tally::kernels::cpu
