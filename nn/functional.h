// The functions that networks are made of, beyond those in ops.h. Like those, they are in namespace tally, and their
// names and results follow PyTorch.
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

Tensor gelu(Tensor x, const GeluOptions& options = {});
Tensor silu(Tensor x);
Tensor softplus(Tensor x, double beta = 1, double threshold = 20);

// Zeroes each element with probability p, and scales the rest by 1 / (1 - p). It saves only the mask.
Tensor dropout(Tensor x, double p = 0.5, bool training = true);

// ---- Normalisation, recurrence and attention. An undefined Tensor is "none".

// Normalises over the last dimensions, whose sizes are `normalized_shape`.
Tensor layer_norm(const Tensor& input, const Dims& normalized_shape, const Tensor& weight = {}, const Tensor& bias = {},
                  double eps = 1e-5);

// One LSTM step on input[batch, features], hidden[batch, width] and cell[batch, width]. Gives the next hidden and cell.
std::pair<Tensor, Tensor> lstm_cell(const Tensor& input, const Tensor& hidden, const Tensor& cell,
                                    const Tensor& weight_ih, const Tensor& weight_hh, const Tensor& bias_ih = {},
                                    const Tensor& bias_hh = {});

struct AttentionOptions {
  Tensor attn_mask = {};  // bool or i64: a query sees the keys where it is true. Real: it is added to the scores.
  double dropout_p = 0;
  bool is_causal = false;            // query i sees keys 0 to i, counting both from the start
  std::optional<double> scale = {};  // 1 / sqrt(width), if empty
};

// query[..., queries, width], key[..., keys, width] and value[..., keys, any]. Unless there is dropout or the mask
// requires grad, it saves only its inputs, and works out the [queries, keys] weights again in backward.
Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const AttentionOptions& options = {});

// ---- Average pooling and resizing. None saves its input.

// These take what max pooling takes, and count padding as zeros.
TALLY_POOL(avg_pool1d)
TALLY_POOL(avg_pool2d)
TALLY_POOL(avg_pool3d)

// These choose the windows that give `output_size`.
Tensor adaptive_avg_pool1d(const Tensor& input, const Dims& output_size);
Tensor adaptive_avg_pool2d(const Tensor& input, const Dims& output_size);
Tensor adaptive_avg_pool3d(const Tensor& input, const Dims& output_size);

enum class InterpolateMode : std::uint8_t { nearest, bilinear };

// Give either the size or the scale factor.
struct InterpolateOptions {
  Dims size = {};
  std::optional<double> scale_factor = {};
  InterpolateMode mode = InterpolateMode::nearest;
  bool align_corners = false;  // bilinear only
};

// The input is [batch, channels, spatial...], with 1 to 3 spatial dimensions for nearest, and 2 for bilinear.
Tensor interpolate(const Tensor& input, const InterpolateOptions& options);

}  // namespace tally
