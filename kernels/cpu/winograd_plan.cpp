// The cost model that chooses Winograd's blocks, and says whether they beat the direct convolution. Costs are in
// multiply-adds of a vector.
#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "tally/kernels/cpu/parallel.h"
#include "tally/kernels/cpu/tiling.h"
#include "tally/kernels/cpu/winograd.h"
#include "tally/kernels/cpu/winograd_transforms.h"

namespace tally::kernels::cpu::winograd {
namespace {

constexpr Index vector_lanes = lanes<float>;
constexpr Index most_bytes = 768 << 10;  // of one thread's three blocks, which leaves room in an L2 cache of 1 MiB

// One square of one vector of channels: its transposition, its transform, and writing or reading its 36 points.
constexpr double x_square = 400, y_square = 300, w_square = 250;
// Starting and storing a sum costs this many of its terms.
constexpr double sum_overhead = 4;
// The direct convolution also packs its input, and computes the gaps between rows.
constexpr double direct_overhead = 1.2;

bool is_eligible(const Convolution& c) {
  const Window& w = c.window;
  const bool is_flat = w.input[0] == 1 && w.kernel[0] == 1 && w.padding[0] == 0;
  return c.dtype == DType::f32 && c.groups == 1 && is_flat && w.kernel[1] == w.kernel[2] &&
         (w.kernel[2] == 3 || w.kernel[2] == 5) && w.stride[1] * w.stride[2] * w.dilation[1] * w.dilation[2] == 1 &&
         std::min(c.in_channels, c.out_channels) >= vector_lanes;
}

// Fills in the plan's slices, parts and cost.
void price(Plan& plan, const Convolution& c, const Geometry& g, int threads) {
  const Index input_blocks = ceil_div(c.in_channels, plan.inputs),
              output_blocks = ceil_div(c.out_channels, plan.outputs);
  const Index groups = ceil_div(c.batch, plan.images), bands = ceil_div(g.rows, plan.rows);
  Index units = plan.result == Result::y   ? groups * bands * output_blocks
                : plan.result == Result::x ? groups * input_blocks
                                           : input_blocks * output_blocks;
  plan.slices = plan.result == Result::w ? std::clamp<Index>(threads / units, 1, groups * bands) : 1;
  units *= plan.slices;
  plan.parts = static_cast<int>(std::min<Index>(threads, units));

  // A block is transformed again for each block of the dimension that it lacks, unless its thread still has it.
  const auto repeats = [&](Result array, Index lacked, Index summed) {
    return double(array == plan.result ? plan.slices : summed == 1 && array == Result::w ? plan.parts : lacked);
  };
  const Index summed = plan.result == Result::y ? input_blocks : output_blocks;
  // A part of a vector of channels is transposed one element at a time, which costs about as much as two more vectors.
  const auto vectors = [](Index channels) {
    return double(ceil_div(channels, vector_lanes) + 2 * (channels % vector_lanes > 0));
  };
  const auto tiles = double(c.batch * g.rows * g.columns);
  const double weight_squares = vectors(c.out_channels) * double(c.in_channels) * double(g.taps) / 3;
  const double transforms = x_square * tiles * vectors(c.in_channels) * repeats(Result::x, output_blocks, 0) +
                            y_square * tiles * vectors(c.out_channels) * repeats(Result::y, input_blocks, 0) +
                            w_square * weight_squares * repeats(Result::w, groups * bands, summed);

  const Index depth = plan.result == Result::y ? plan.inputs : plan.result == Result::x ? plan.outputs : g.tiles(plan);
  const Index columns = plan.result == Result::x ? plan.inputs : plan.outputs;
  const Index height = plan.result == Result::w ? plan.inputs : g.tiles(plan);
  const double products = points * tiles *
                          double(round_up(c.in_channels, vector_lanes) * ceil_div(c.out_channels, vector_lanes)) *
                          (1 + sum_overhead / double(depth)) * (columns == vector_lanes ? 1.5 : 1) *
                          double(round_up(height, block_rows / 2) + 1) / double(height);

  const double direct = direct_overhead * double(c.batch * c.window.output[1] * c.window.output[2]) *
                        double(c.in_channels * c.out_channels * g.taps * g.taps) / vector_lanes;
  const double imbalance = double(round_up(units, threads)) / double(units);
  plan.cost = (transforms + products) * imbalance / direct;
}

// Calls use(size) with the sizes of equal blocks of `count` that are at most 1, 2, 3, 4, 6, 8, 12... and `most`.
template <class Use>
void for_block_sizes(Index count, Index most, Use use) {
  for (Index limit = 1, last = 0; limit <= most && last < count;
       limit += std::max<Index>(std::bit_floor(std::size_t(limit)) / 2, 1)) {
    const Index size = even_share(count, limit);
    if (size != std::exchange(last, size)) use(size);
  }
}

// Weights and activations almost always fail at one of their first elements.
bool are_whole(const void* data, Index count) {
  const auto* values = static_cast<const float*>(data);
  return std::all_of(values, values + count, [](float value) { return value == std::trunc(value); });
}

}  // namespace

std::optional<Plan> plan_for(const Convolution& c, Result result) {
  if (!is_eligible(c)) return std::nullopt;
  const Geometry g(c);
  const int threads = part_count(INT64_MAX, c.batch * g.rows * g.columns * c.in_channels * c.out_channels);
  std::optional<Plan> best;
  const auto try_tiles = [&](Index images, Index rows) {
    for_block_sizes(ceil_div(c.in_channels, vector_lanes), most_in_a_block / vector_lanes, [&](Index inputs) {
      for_block_sizes(ceil_div(c.out_channels, vector_lanes), most_in_a_block / vector_lanes, [&](Index outputs) {
        Plan plan = {result, images, rows, inputs * vector_lanes, outputs * vector_lanes, 1, 1, 0};
        const Index elements = g.tiles(plan) * (plan.inputs + plan.outputs) + plan.inputs * plan.outputs;
        if (elements * points * Index{sizeof(float)} > most_bytes) return;
        price(plan, c, g, threads);
        if (!best || plan.cost < best->cost) best = plan;
      });
    });
  };
  for_block_sizes(g.rows, most_in_a_block / g.columns, [&](Index rows) { try_tiles(1, rows); });
  for_block_sizes(c.batch, most_in_a_block / (g.rows * g.columns), [&](Index images) { try_tiles(images, g.rows); });
  return best;
}

bool convolve_if_better(Scratch& scratch, const Convolution& c, Result which, void* result, const void* first,
                        const void* second, const void* bias) {
  const std::optional<Plan> plan = plan_for(c, which);
  if (!plan || plan->cost >= 1) return false;
  // Masks and counts need exact sums and true zeros, which the transforms' rounding would lose.
  const Window& window = c.window;
  const Index x = c.batch * c.in_channels * window.input[1] * window.input[2],
              y = c.batch * c.out_channels * window.output[1] * window.output[2],
              w = c.in_channels * c.out_channels * window.kernel[1] * window.kernel[2];
  if (are_whole(first, which == Result::x ? y : x) || are_whole(second, which == Result::w ? y : w)) return false;
  return convolve(scratch, c, *plan, result, first, second, bias);
}

}  // namespace tally::kernels::cpu::winograd
