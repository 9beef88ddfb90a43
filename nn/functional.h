// The functions that networks are made of, beyond those in ops.h, which also says why they are templates. Like those,
// they are in namespace tally, and their names and results follow PyTorch.
#pragma once

#include <cstdint>
#include <optional>
#include <utility>

#include "tally/engine/ops/ops.h"

namespace tally {

// ---- Activations. Each saves only its input.

enum class GeluApproximation : std::uint8_t { none, tanh };

struct GeluOptions {
  GeluApproximation approximate = GeluApproximation::none;
};

template <class = void>
Tensor gelu(Tensor x, const GeluOptions& options = {});
template <class = void>
Tensor silu(Tensor x);
template <class = void>
Tensor softplus(Tensor x, double beta = 1, double threshold = 20);

// Zeroes each element with probability p, and scales the rest by 1 / (1 - p). It saves only the mask.
template <class = void>
Tensor dropout(Tensor x, double p = 0.5, bool training = true);

// ---- Normalisation, recurrence and attention. An undefined Tensor is "none".

// Normalises over the last dimensions, whose sizes are `normalized_shape`.
template <class = void>
Tensor layer_norm(const Tensor& input, const Dims& normalized_shape, const Tensor& weight = {}, const Tensor& bias = {},
                  double eps = 1e-5);

// One LSTM step on input[batch, features], hidden[batch, width] and cell[batch, width]. Gives the next hidden and cell.
template <class = void>
std::pair<Tensor, Tensor> lstm_cell(const Tensor& input, const Tensor& hidden, const Tensor& cell,
                                    const Tensor& weight_ih, const Tensor& weight_hh, const Tensor& bias_ih = {},
                                    const Tensor& bias_hh = {});

struct AttentionOptions {
  Tensor attn_mask = {};  // i64: a query sees the keys where it is not zero. Real: it is added to the scores.
  double dropout_p = 0;
  bool is_causal = false;            // query i sees keys 0 to i, counting both from the start
  std::optional<double> scale = {};  // 1 / sqrt(width), if empty
};

// query[..., queries, width], key[..., keys, width] and value[..., keys, any]. Unless there is dropout or the mask
// requires grad, it saves only its inputs, and works out the [queries, keys] weights again in backward.
template <class = void>
Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const AttentionOptions& options = {});

// ---- Average pooling and resizing. None saves its input.

namespace detail {
Tensor avg_pool(const char* name, int rank, const Tensor& input, const PoolOptions& options);
Tensor adaptive_avg_pool(const char* name, int rank, const Tensor& input, const Dims& output_size);
}  // namespace detail

// avg_pool1d, 2d and 3d take what max pooling takes, and count padding as zeros. adaptive_avg_pool1d, 2d and 3d choose
// the windows that give `output_size`. GCC 12 finds {.kernel_size = {2, 3}} ambiguous here: write {2, 3}.
#define TALLY_AVERAGE_POOLS(name, rank)                                               \
  template <class = void>                                                             \
  Tensor name(const Tensor& input, const PoolOptions& options) {                      \
    return detail::avg_pool(#name, rank, input, options);                             \
  }                                                                                   \
  template <class = void>                                                             \
  Tensor name(const Tensor& input, std::initializer_list<std::int64_t> kernel_size) { \
    return detail::avg_pool(#name, rank, input, {.kernel_size = kernel_size});        \
  }                                                                                   \
  template <std::integral T>                                                          \
  Tensor name(const Tensor& input, T kernel_size) {                                   \
    return detail::avg_pool(#name, rank, input, {.kernel_size = kernel_size});        \
  }                                                                                   \
  template <class = void>                                                             \
  Tensor adaptive_##name(const Tensor& input, const Dims& output_size) {              \
    return detail::adaptive_avg_pool("adaptive_" #name, rank, input, output_size);    \
  }
TALLY_AVERAGE_POOLS(avg_pool1d, 1)
TALLY_AVERAGE_POOLS(avg_pool2d, 2)
TALLY_AVERAGE_POOLS(avg_pool3d, 3)
#undef TALLY_AVERAGE_POOLS

enum class InterpolateMode : std::uint8_t { nearest, bilinear };

// Give either the size or the scale factor.
struct InterpolateOptions {
  Dims size = {};
  std::optional<double> scale_factor = {};
  InterpolateMode mode = InterpolateMode::nearest;
  bool align_corners = false;  // bilinear only
};

// The input is [batch, channels, spatial...], with 1 to 3 spatial dimensions for nearest, and 2 for bilinear.
template <class = void>
Tensor interpolate(const Tensor& input, const InterpolateOptions& options);

}  // namespace tally
