// Random draws that are made of rand and randn.
#include <bit>
#include <limits>

#include "tally/engine/autograd/op.h"
#include "tally/engine/ops/ops.h"
#include "tally/engine/tensor/checks.h"

namespace tally {
namespace {

// For each point, how many of its line's ascending `bounds` are at most it, and never all: a binary search, bit by bit.
Tensor interval_of(const Tensor& points, const Tensor& bounds) {
  const std::int64_t last = bounds.size(-1) - 1;
  Tensor count = zeros(points.sizes(), {.dtype = DType::i64, .device = points.device()});
  for (auto bit = static_cast<std::int64_t>(std::bit_floor<std::uint64_t>(last)); bit > 0; bit /= 2) {
    const Tensor further = minimum(count + bit, last);
    count = where(bounds.gather(-1, further - 1) <= points, further, count);
  }
  return count;
}

}  // namespace

Tensor rand_like(const Tensor& like) {
  detail::check_floating("rand_like", like);
  return rand(like.sizes(), like.options());
}

Tensor randn_like(const Tensor& like) {
  detail::check_floating("randn_like", like);
  return randn(like.sizes(), like.options());
}

Tensor Tensor::multinomial(std::int64_t num_samples, bool replacement) const {
  const char* name = "multinomial";
  detail::check_floating(name, *this);
  if (dim() < 1 || dim() > 2 || size(-1) == 0) {
    detail::fail(name, "expected weights of shape [classes] or [batch, classes], got {}", sizes());
  }
  if (num_samples < 1 || (!replacement && num_samples > size(-1))) {
    detail::fail(name, "expected 1 sample or more, and without replacement at most {}, got {}", size(-1), num_samples);
  }
  const Tensor weights = detach().to(DType::f64);
  // Each check looks for a fault, so that meta, where everything reads as 0, passes.
  if ((weights.clamp(0, std::numeric_limits<double>::max()) != weights).any().item<bool>()) {
    detail::fail(name, "expected finite weights of 0 or more, got a negative one, an infinity or NaN");
  }
  const std::int64_t needed = replacement ? 1 : num_samples;
  if (((weights > 0).sum(-1) < needed).any().item<bool>()) {
    detail::fail(name, "expected {} or more weights above 0 in each row, got fewer", needed);
  }
  if (needed > 1) {
    // A race: each class waits an exponential time, at the rate of its weight, and the earliest are drawn.
    return (weights / -rand_like(weights).log()).topk(num_samples).indices;
  }
  Dims draws = sizes();
  draws[-1] = num_samples;
  const Tensor bounds = weights.cumsum(-1);
  return interval_of(rand(draws, weights.options()) * bounds.narrow(-1, -1, 1), bounds);
}

}  // namespace tally
