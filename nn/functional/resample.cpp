// Average pooling and interpolation. Each works on one dimension at a time, where every output is a weighted sum of a
// few inputs. So they are gathers, and save only lists of positions and weights.
#include <cmath>

#include "tally/engine/ops/index.h"
#include "tally/engine/ops/window.h"
#include "tally/engine/tensor/checks.h"
#include "tally/nn/functional.h"

namespace tally {
namespace detail {
namespace {

Dims resized(const Tensor& x, int dim, Index length) {
  Dims sizes = x.sizes();
  sizes[dim] = length;
  return sizes;
}

// 0, 1, 2, ... beside x. They are f64, in which a quotient of whole numbers rounds down correctly.
Tensor counting(Index count, const Tensor& x) { return arange(count, {.dtype = DType::f64, .device = x.device()}); }

// One value for each position along `dim`, shaped to broadcast against x.
Tensor along(const Tensor& values, const Tensor& x, int dim) {
  Dims sizes = values.numel();
  while (sizes.size() < x.dim() - dim) sizes.push_back(1);
  return values.to(x.dtype()).view(sizes);
}

// The means of `count` windows that lie side by side and fill the dimension.
Tensor tile_means(const Tensor& x, int dim, Index count) {
  const kernels::Axis axis = axis_of(x.sizes(), dim);
  return x.reshape({axis.outer * count, axis.length / count, axis.inner}).mean(1).view(resized(x, dim, count));
}

// The means of the windows [start, end), which are at most `longest`. Whatever lies outside x counts as zero.
Tensor window_means(const char* name, const Tensor& x, int dim, const Tensor& start, const Tensor& end, Index longest) {
  const kernels::Axis axis = axis_of(x.sizes(), dim);
  const Index count = start.numel();
  check_shape(name, {axis.outer, longest, count, axis.inner});
  const Tensor places = arange(longest, {.device = x.device()}).unsqueeze(1) + start;
  Lookup lookup = Lookup::rows(axis, longest * count);
  lookup.ignored = -1;
  const Tensor index = where((places >= 0) & (places < minimum(end, axis.length)), places, -1);
  Tensor sums = gather(name, x, index, lookup, {axis.outer, longest, count * axis.inner}).sum(1);
  return sums.view(resized(x, dim, count)) / along(end - start, x, dim);
}

// `step` is the distance between neighbouring outputs, in inputs.
Tensor nearest(const Tensor& x, int dim, Index count, double step) {
  // In f32, as in PyTorch, since the rounding decides which neighbour is taken.
  const Tensor places = (counting(count, x).to(DType::f32) * step).to(DType::i64);
  return x.index_select(dim, minimum(places, x.size(dim) - 1));
}

Tensor between_neighbours(const Tensor& x, int dim, Index count, double step, bool align_corners) {
  const Index last = x.size(dim) - 1;
  if (align_corners) step = count > 1 ? static_cast<double>(last) / static_cast<double>(count - 1) : 0;
  const double centre = align_corners ? 0 : 0.5;
  const Tensor places = ((counting(count, x) + centre) * step - centre).clamp(0, last);
  const Tensor before = places.to(DType::i64), share = (places - before).to(x.dtype());
  const auto part = [&](const Tensor& index, const Tensor& weights) {
    return gather("interpolate", x, index, Lookup::rows(axis_of(x.sizes(), dim), count), resized(x, dim, count),
                  weights);
  };
  Tensor from_before = part(before, 1 - share);
  return std::move(from_before) + part(minimum(before + 1, last), share);
}

Tensor avg_pool(const char* name, int rank, const Tensor& input, const PoolOptions& options) {
  const kernels::Window window = pooling_window(name, input, rank, options);
  Tensor x = input;
  for (int d = 3 - rank; d < 3; ++d) {
    const int dim = input.dim() - 3 + d;
    const Index kernel = window.kernel[d], count = window.output[d];
    if (window.stride[d] == kernel && window.padding[d] == 0 && count * kernel == window.input[d]) {
      x = tile_means(x, dim, count);
    } else {
      const Tensor start = arange(count, {.device = x.device()}) * window.stride[d] - window.padding[d];
      x = window_means(name, x, dim, start, start + kernel, kernel);
    }
  }
  return unviewed(x);
}

Tensor adaptive_avg_pool(const char* name, int rank, const Tensor& input, const Dims& output_size) {
  check_spatial_input(name, input, rank);
  const auto counts = per_dimension(name, "output_size", output_size, rank, 1);
  Tensor x = input;
  for (int d = 3 - rank; d < 3; ++d) {
    const int dim = input.dim() - 3 + d;
    const Index length = x.size(dim), count = counts[d];
    if (length % count == 0) {
      x = tile_means(x, dim, count);
    } else {  // from i * length / count, rounded down, to (i + 1) * length / count, rounded up
      const Tensor scaled = counting(count, x) * length;
      const Tensor start = (scaled / count).to(DType::i64), end = ((scaled + (length - 1)) / count).to(DType::i64) + 1;
      x = window_means(name, x, dim, start, end, length / count + 2);
    }
  }
  return unviewed(x);
}

}  // namespace
}  // namespace detail

Tensor avg_pool1d(const Tensor& input, const PoolOptions& options) {
  return detail::avg_pool("avg_pool1d", 1, input, options);
}
Tensor avg_pool2d(const Tensor& input, const PoolOptions& options) {
  return detail::avg_pool("avg_pool2d", 2, input, options);
}
Tensor avg_pool3d(const Tensor& input, const PoolOptions& options) {
  return detail::avg_pool("avg_pool3d", 3, input, options);
}

Tensor adaptive_avg_pool1d(const Tensor& input, const Dims& output_size) {
  return detail::adaptive_avg_pool("adaptive_avg_pool1d", 1, input, output_size);
}
Tensor adaptive_avg_pool2d(const Tensor& input, const Dims& output_size) {
  return detail::adaptive_avg_pool("adaptive_avg_pool2d", 2, input, output_size);
}
Tensor adaptive_avg_pool3d(const Tensor& input, const Dims& output_size) {
  return detail::adaptive_avg_pool("adaptive_avg_pool3d", 3, input, output_size);
}

Tensor interpolate(const Tensor& input, const InterpolateOptions& options) {
  using detail::fail;
  const char* name = "interpolate";
  detail::check_floating(name, input);
  const bool bilinear = options.mode == InterpolateMode::bilinear;
  const int rank = input.dim() - 2;
  if (bilinear ? rank != 2 : rank < 1 || rank > 3) {
    fail(name, "expected an input of {} dimensions, got shape {}", bilinear ? "4" : "3 to 5", input.sizes());
  }
  detail::check_spatial_input(name, input, rank);
  if (options.align_corners && !bilinear) fail(name, "expected align_corners only with bilinear, got it with nearest");
  if (options.size.empty() != options.scale_factor.has_value()) {
    fail(name, "expected a size or a scale_factor, got {}", options.scale_factor ? "both" : "neither");
  }
  Dims size = options.size;
  for (int dim = 2; options.scale_factor && dim < input.dim(); ++dim) {
    const double length = static_cast<double>(input.size(dim)) * *options.scale_factor;
    if (!(length >= 1 && length < 0x1p62)) {
      fail(name, "expected a scale_factor that gives {} a size of 1 or more, got {}", input.sizes(),
           *options.scale_factor);
    }
    size.push_back(static_cast<std::int64_t>(length));
  }
  const auto counts = detail::per_dimension(name, "size", size, rank, 1);

  Tensor x = input;
  for (int dim = input.dim() - 1; dim >= 2; --dim) {  // the last is the slowest, so it goes before the others enlarge x
    const std::int64_t count = counts[3 - input.dim() + dim];
    if (count == x.size(dim)) continue;
    const double step = options.scale_factor ? 1 / *options.scale_factor
                                             : static_cast<double>(x.size(dim)) / static_cast<double>(count);
    x = bilinear ? detail::between_neighbours(x, dim, count, step, options.align_corners)
                 : detail::nearest(x, dim, count, step);
  }
  return x.is_same(input) ? input.clone() : x;
}

}  // namespace tally
