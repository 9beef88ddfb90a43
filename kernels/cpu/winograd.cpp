// Once x, y and w are transformed, each of a square's 36 points has a matrix product of its own:
//   y[tile, output] = x[tile, input] * w[input, output].
// The two gradients are the same product solved for another array, with that array's transform transposed.
#include "tally/kernels/cpu/winograd.h"

#include <memory>
#include <utility>

#include "tally/kernels/cpu/parallel.h"
#include "tally/kernels/cpu/tiling.h"
#include "tally/kernels/cpu/winograd_transforms.h"

namespace tally::kernels::cpu::winograd {
namespace {

constexpr Index width = lanes<float>;

struct Range {
  Index first = 0, count = 0;

  Index end() const { return first + count; }
  bool operator==(const Range&) const = default;
};

Range block_of(Index total, Index size, Index number) { return {number * size, std::min(size, total - number * size)}; }

// Some rows of tiles of some images.
struct Tiles {
  Range images, rows;
};

// A transformed array: [point, row, column], with channels along the columns.
struct Block {
  Block(Index rows, Index columns) : pitch(columns), stride(odd_lines<float>(rows * columns)) {}
  Index size() const { return points * stride; }
  float* at(Index row, Index column) const { return data + row * pitch + column; }

  Index pitch, stride;
  float* data = nullptr;
};

// x or y, whose tiles start `step` apart from (-top, -left).
struct Images {
  Index channels, height, length, top, left;
};

// Asks for a vector's worth of rows a few lines at a time, while other work goes on. They are too many and too short
// for the hardware to see them coming.
class Prefetcher {
 public:
  Prefetcher(const float* first, Index stride, Index length, Index calls)
      : next_(first), end_(first + length), stride_(stride), lines_(ceil_div(ceil_div(length, line) + 1, calls)) {}

  void prefetch() {
    for (Index i = 0; i < lines_ && next_ < end_ + line; ++i, next_ += line) {
      TALLY_UNROLL for (Index row = 0; row < width; ++row) __builtin_prefetch(next_ + row * stride_, 0, 2);
    }
  }

 private:
  static constexpr Index line = 64 / sizeof(float);
  const float *next_, *end_;
  Index stride_, lines_;
};

// The rows of one image that some rows of tiles touch, for one vector of channels, as [row, column, channel]. One more
// vector stands for every place outside the image.
template <class Transform>
class Strip {
 public:
  static constexpr int size = Transform::size;

  Strip(float* buffer, const Images& images, const Geometry& g, Range tile_rows)
      : buffer_(buffer), images_(images), step_(g.step), columns_(g.columns), tile_rows_(tile_rows) {
    first_ = clamped(tile_rows.first * step_);
    pixels_ = (clamped((tile_rows.end() - 1) * step_ + size) - first_) * images.length;
  }

  Index pixels() const { return pixels_; }
  // Those at its start that the rows of tiles before it touch too.
  Index shared_pixels() const {
    return tile_rows_.first == 0 ? 0 : (clamped((tile_rows_.first - 1) * step_ + size) - first_) * images_.length;
  }

  void fill(Index begin, Vector value) const {
    for (Index i = begin; i <= pixels_; ++i) store(buffer_ + i * width, value);
  }
  void read(const float* array, Index image, Index channel, Index pixels) const {
    const Index channels = std::min(width, images_.channels - channel);
    fill(channels < width ? 0 : pixels_, Vector{});
    Simd<float>::transpose(buffer_, width, array + offset(image, channel), plane(), channels, pixels);
  }
  void write(float* array, Index image, Index channel) const {
    Simd<float>::transpose(array + offset(image, channel), plane(), buffer_, width, pixels_,
                           std::min(width, images_.channels - channel));
  }

  Prefetcher prefetcher(const float* array, Index image, Index channel) const {
    return {array + offset(image, channel), plane(), pixels_, tile_rows_.count * columns_};
  }

  // Calls use(tile, place) for each tile, where place(i, j) points at its vectors.
  template <class Use>
  [[gnu::always_inline]] void for_tiles(Prefetcher ahead, Use use) const {
    float* const buffer = buffer_;
    const Index outside = pixels_ * width;
    for (Index row = tile_rows_.first, tile = 0; row < tile_rows_.end(); ++row) {
      Index down[size], across[size];
      for (Index i = 0, y = row * step_ - images_.top; i < size; ++i, ++y)
        down[i] = y >= 0 && y < images_.height ? (y - first_) * images_.length * width : outside;
      for (Index column = 0; column < columns_; ++column) {
        for (Index j = 0, x = column * step_ - images_.left; j < size; ++j, ++x)
          across[j] = x >= 0 && x < images_.length ? x * width : outside;
        ahead.prefetch();
        use(tile++, [&](int i, int j) { return buffer + std::min(down[i] + across[j], outside); });
      }
    }
  }

 private:
  Index clamped(Index padded_row) const { return std::clamp<Index>(padded_row - images_.top, 0, images_.height); }
  Index plane() const { return images_.height * images_.length; }
  Index offset(Index image, Index channel) const {
    return (image * images_.channels + channel) * plane() + first_ * images_.length;
  }

  float* buffer_;
  Images images_;
  Index step_, columns_;
  Range tile_rows_;
  Index first_, pixels_;
};

// One thread's blocks, and the steps that fill, multiply and empty them.
template <int Taps>
class Worker {
 public:
  Worker(const Convolution& c, const Plan& plan)
      : c_(c),
        plan_(plan),
        g_(c),
        x_images_{c.in_channels, c.window.input[1], c.window.input[2], c.window.padding[1], c.window.padding[2]},
        y_images_{c.out_channels, c.window.output[1], c.window.output[2], 0, 0},
        x_(g_.tiles(plan), plan.inputs),
        y_(g_.tiles(plan), plan.outputs),
        w_(plan.result == Result::x ? Block(plan.outputs, plan.inputs) : Block(plan.inputs, plan.outputs)) {}

  Index workspace() const {
    const Index strip = (plan_.rows * g_.step + Taps - 1) * (g_.columns * g_.step + Taps - 1) + 1;
    return x_.size() + y_.size() + w_.size() + std::max(strip * width, 2 * filter_block);
  }
  void take(float* workspace) {
    x_.data = workspace;
    y_.data = x_.data + x_.size();
    w_.data = y_.data + y_.size();
    buffer_ = w_.data + w_.size();
  }

  Index units() const {
    return plan_.result == Result::y   ? output_blocks() * groups() * bands()
           : plan_.result == Result::x ? input_blocks() * groups()
                                       : input_blocks() * output_blocks() * plan_.slices;
  }

  void compute_y(Index unit, float* y, const float* x, const float* w, const float* bias) {
    const Range outputs = outputs_of(unit / (groups() * bands()));
    const Tiles tiles = tiles_of(unit % (groups() * bands()));
    for (Index block = 0; block < input_blocks(); ++block) {
      const Range inputs = inputs_of(block);
      read_images<X>(x_, x, x_images_, tiles, inputs);
      read_filters(w, inputs, outputs);
      multiply(y_, x_, false, w_, count(tiles), outputs.count, inputs.count, block == 0);
    }
    write_images<Y>(y, y_, y_images_, tiles, outputs, bias);
  }

  // Tiles of x overlap, so one thread does all the rows of an image, in order.
  void compute_x(Index unit, float* x, const float* y, const float* w, const float* bias) {
    const Range inputs = inputs_of(unit / groups());
    for (Index band = 0; band < bands(); ++band) {
      const Tiles tiles = tiles_of(unit % groups() * bands() + band);
      for (Index block = 0; block < output_blocks(); ++block) {
        const Range outputs = outputs_of(block);
        read_images<Y>(y_, y, y_images_, tiles, outputs);
        read_filters(w, inputs, outputs);
        multiply(x_, y_, false, w_, count(tiles), inputs.count, outputs.count, block == 0);
      }
      write_images<X>(x, x_, x_images_, tiles, inputs, bias);
    }
  }

  // The slices after the first go to `partial`.
  void compute_w(Index unit, float* w, float* partial, const float* x, const float* y) {
    const Index slice = unit % plan_.slices, blocks = groups() * bands(), first = cut(blocks, plan_.slices, slice);
    const Range inputs = inputs_of(unit / plan_.slices % input_blocks());
    const Range outputs = outputs_of(unit / plan_.slices / input_blocks());
    for (Index block = first; block < cut(blocks, plan_.slices, slice + 1); ++block) {
      const Tiles tiles = tiles_of(block);
      read_images<X>(x_, x, x_images_, tiles, inputs);
      read_images<Y>(y_, y, y_images_, tiles, outputs);
      multiply(w_, x_, true, y_, inputs.count, outputs.count, count(tiles), block == first);
    }
    write_filters(slice == 0 ? w : partial + (slice - 1) * c_.out_channels * filter_row(), inputs, outputs);
  }

 private:
  using X = Interpolate;
  using Y = Evaluate<side + 1 - Taps, false>;
  using W = Evaluate<Taps, true>;
  static constexpr Index area = Index{Taps} * Taps, filter_block = width * area * width;

  Index groups() const { return ceil_div(c_.batch, plan_.images); }
  Index bands() const { return ceil_div(g_.rows, plan_.rows); }
  Index input_blocks() const { return ceil_div(c_.in_channels, plan_.inputs); }
  Index output_blocks() const { return ceil_div(c_.out_channels, plan_.outputs); }
  Index filter_row() const { return c_.in_channels * area; }
  Range inputs_of(Index block) const { return block_of(c_.in_channels, plan_.inputs, block); }
  Range outputs_of(Index block) const { return block_of(c_.out_channels, plan_.outputs, block); }
  Tiles tiles_of(Index block) const {
    return {block_of(c_.batch, plan_.images, block / bands()), block_of(g_.rows, plan_.rows, block % bands())};
  }
  Index count(const Tiles& tiles) const { return tiles.images.count * tiles.rows.count * g_.columns; }

  template <class Transform>
  [[gnu::flatten]] void read_images(Block to, const float* array, const Images& images, const Tiles& tiles,
                                    Range channels) const {
    const Strip<Transform> strip(buffer_, images, g_, tiles.rows);
    for (Index image = 0; image < tiles.images.count; ++image) {
      for (Index channel = 0; channel < channels.count; channel += width) {
        strip.read(array, tiles.images.first + image, channels.first + channel, strip.pixels());
        float* const first = to.at(image * tiles.rows.count * g_.columns, channel);
        const bool is_last = channel + width >= channels.count;
        const Prefetcher next = strip.prefetcher(array, tiles.images.first + image + is_last,
                                                 channels.first + (is_last ? 0 : channel + width));
        strip.for_tiles(next, [&](Index tile, auto place) {
          to_points<Transform>(first + tile * to.pitch, to.stride, [&](int i, int j) { return load(place(i, j)); });
        });
      }
    }
  }

  template <class Transform>
  [[gnu::flatten]] void write_images(float* array, Block from, const Images& images, const Tiles& tiles, Range channels,
                                     const float* bias) const {
    constexpr bool overlaps = std::is_same_v<Transform, X>;
    const Strip<Transform> strip(buffer_, images, g_, tiles.rows);
    for (Index image = 0; image < tiles.images.count; ++image) {
      for (Index channel = 0; channel < channels.count; channel += width) {
        Vector start = {};
        if (bias)
          std::memcpy(&start, bias + channels.first + channel,
                      std::min(width, channels.count - channel) * sizeof(float));
        if constexpr (overlaps) {
          strip.read(array, tiles.images.first + image, channels.first + channel, strip.shared_pixels());
          strip.fill(strip.shared_pixels(), start);
        }
        const float* const first = from.at(image * tiles.rows.count * g_.columns, channel);
        strip.for_tiles(
            strip.prefetcher(array, tiles.images.first + image, channels.first + channel), [&](Index tile, auto place) {
              from_points<Transform>(first + tile * from.pitch, from.stride, [&](int i, int j, Vector value) {
                store(place(i, j), value + (overlaps ? load(place(i, j)) : start));
              });
            });
        strip.write(array, tiles.images.first + image, channels.first + channel);
      }
    }
  }

  // Calls use(input, output, inputs, outputs) on squares of a vector of each, counted from the start of the block.
  template <class Use>
  [[gnu::always_inline]] static void for_filter_blocks(Range inputs, Range outputs, Use use) {
    for (Index output = 0; output < outputs.count; output += width) {
      for (Index input = 0; input < inputs.count; input += width)
        use(input, output, std::min(width, inputs.count - input), std::min(width, outputs.count - output));
    }
  }

  [[gnu::flatten]] void read_filters(const float* w, Range inputs, Range outputs) {
    if (std::exchange(held_, {inputs, outputs}) == std::pair(inputs, outputs)) return;
    const Block to = w_;
    const bool along_inputs = plan_.result == Result::x;
    for_filter_blocks(inputs, outputs, [&](Index input, Index output, Index input_count, Index output_count) {
      float* filters = buffer_;  // [input, tap, output]
      if (input_count * output_count < width * width) std::fill_n(filters, filter_block, 0.F);
      Simd<float>::transpose(filters, width,
                             w + (outputs.first + output) * filter_row() + (inputs.first + input) * area, filter_row(),
                             output_count, input_count * area);
      const bool is_last = input + width >= inputs.count;
      Prefetcher next(w + (outputs.first + output + is_last * width) * filter_row() +
                          (inputs.first + (is_last ? 0 : input + width)) * area,
                      filter_row(), width * area, width);
      if (along_inputs) {
        for (Index tap = 0; tap < area; ++tap)
          Simd<float>::transpose(filters + filter_block + tap * width, area * width, filters + tap * width,
                                 area * width, width, width);
        filters += filter_block;  // [output, tap, input]
        std::swap(input, output);
        std::swap(input_count, output_count);
      }
      for (Index row = 0; row < input_count; ++row, filters += area * width) {
        next.prefetch();
        to_points<W>(to.at(input + row, output), to.stride,
                     [&](int i, int j) { return load(filters + (i * Taps + j) * width); });
      }
    });
  }

  [[gnu::flatten]] void write_filters(float* w, Range inputs, Range outputs) const {
    const Block from = w_;
    for_filter_blocks(inputs, outputs, [&](Index input, Index output, Index input_count, Index output_count) {
      float* filter = buffer_;
      Prefetcher next(w + (outputs.first + output) * filter_row() + (inputs.first + input) * area, filter_row(),
                      width * area, width);
      for (Index row = 0; row < input_count; ++row, filter += area * width) {
        next.prefetch();
        from_points<W>(from.at(input + row, output), from.stride,
                       [&](int i, int j, Vector value) { store(filter + (i * Taps + j) * width, value); });
      }
      Simd<float>::transpose(w + (outputs.first + output) * filter_row() + (inputs.first + input) * area, filter_row(),
                             buffer_, width, input_count * area, output_count);
    });
  }

  // At each point, out[rows, columns] = or += left * right, with `depth` terms in each sum.
  static void multiply(const Block& out, const Block& left, bool transpose_left, const Block& right, Index rows,
                       Index columns, Index depth, bool is_first) {
    static constexpr float zeros[most_in_a_block] = {};
    Step steps[most_in_a_block];
    const float* starts[most_in_a_block];
    for (Index s = 0; s < depth; ++s) steps[s] = {transpose_left ? s * left.pitch : s, s * right.pitch};
    for (Index point = 0; point < points; ++point) {
      for (Index i = 0; i < rows; ++i)
        starts[i] = left.data + point * left.stride + (transpose_left ? i : i * left.pitch);
      for (Index column = 0, vectors; column < columns; column += vectors * width) {
        vectors = next_vectors(ceil_div(columns - column, width));
        Simd<float>::multiply({starts, starts + rows}, right.at(0, column) + point * right.stride, vectors,
                              {steps, steps + depth}, is_first ? zeros : nullptr,
                              out.at(0, column) + point * out.stride, out.pitch);
      }
    }
  }

  const Convolution& c_;
  const Plan& plan_;
  Geometry g_;
  Images x_images_, y_images_;
  Block x_, y_, w_;
  float* buffer_ = nullptr;
  std::pair<Range, Range> held_;  // the filters in `w_`
};

template <int Taps>
bool convolve_with(Scratch& scratch, const Convolution& c, const Plan& plan, float* result, const float* first,
                   const float* second, const float* bias) {
  const Worker<Taps> model(c, plan);
  // Each part's workspace starts with its worker, which remembers from piece to piece what weights it has transformed.
  const Index head = round_up(sizeof model / sizeof(float), 64), each = head + round_up(model.workspace(), 64);
  const Index weights = c.out_channels * c.in_channels * Taps * Taps;
  auto* workspace =
      static_cast<float*>(scratch.try_take((plan.parts * each + (plan.slices - 1) * weights) * sizeof(float)));
  if (!workspace) return false;
  float* partial = workspace + plan.parts * each;
  const auto worker_of = [&](int part) { return reinterpret_cast<Worker<Taps>*>(workspace + part * each); };
  for (int part = 0; part < plan.parts; ++part)
    std::construct_at(worker_of(part), model)->take(workspace + part * each + head);
  for_pieces(plan.parts, model.units(), model.units(), [&](int part, Index begin, Index end) {
    Worker<Taps>& worker = *worker_of(part);
    for (Index unit = begin; unit < end; ++unit) {
      switch (plan.result) {
        case Result::y: worker.compute_y(unit, result, first, second, bias); break;
        case Result::x: worker.compute_x(unit, result, first, second, bias); break;
        case Result::w: worker.compute_w(unit, result, partial, first, second); break;
      }
    }
  });
  add_slices(result, partial, weights, weights, plan.slices - 1);
  return true;
}

}  // namespace

bool convolve(Scratch& scratch, const Convolution& c, const Plan& plan, void* result, const void* first,
              const void* second, const void* bias) {
  return (c.window.kernel[2] == 3 ? convolve_with<3> : convolve_with<5>)(scratch, c, plan, static_cast<float*>(result),
                                                                         static_cast<const float*>(first),
                                                                         static_cast<const float*>(second),
                                                                         static_cast<const float*>(bias));
}

}  // namespace tally::kernels::cpu::winograd
