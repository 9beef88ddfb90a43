// The functions of nn/functional.h, and the losses that go with them.
#include "ops/cases.h"
#include "tally/nn/functional.h"

namespace tally::test {
namespace {

// Our random numbers are not PyTorch's. What dropout keeps and what it drops add up to x / (1 - p) whatever they are.
Tensor kept_and_dropped(In x, double p) {
  manual_seed(1);
  const Tensor kept = dropout(x, p);
  manual_seed(1);
  return kept + x.masked_fill(dropout(ones_like(x), p) != 0, 0) / (1 - p);
}

Tensor both(const std::pair<Tensor, Tensor>& state) { return joined({state.first, state.second}); }

}  // namespace

std::vector<Case> functional_cases() {
  using enum Reduction;
  using enum InterpolateMode;
  return {
      CASE_TO_ORDER(3, "F.gelu(a * 4)", "2x5", gelu(a * 4)),
      CASE_TO_ORDER(3, "F.gelu(a * 4, approximate='tanh')", "2x5",
                    gelu(a * 4, {.approximate = GeluApproximation::tanh})),
      CASE_TO_ORDER(3, "F.silu(a * 4)", "2x5", silu(a * 4)),
      CASE_TO_ORDER(1, "F.gelu(a * 90) + F.gelu(a * 90, approximate='tanh') + F.silu(a * 200)", "9",
                    gelu(a * 90) + gelu(a * 90, {GeluApproximation::tanh}) + silu(a * 200)),
      CASE("F.softplus(a * 4)", "2x5", softplus(a * 4)),
      CASE("F.softplus(a, 3, 1)", "2x5", softplus(a, 3, 1)),
      CASE_TO_ORDER(1, "F.softplus(a * 1000)", "2x5", softplus(a * 1000)),
      CASE("a / (1 - 0.25)", "3x5", kept_and_dropped(a, 0.25)),
      CASE("F.dropout(a, 1.0) + F.dropout(b, 0.0)", "3 3", dropout(a, 1) + dropout(b, 0)),
      CASE("F.dropout(a, 0.5, False) * 2", "3", dropout(a, 0.5, false) * 2),

      // Losses. The certain predictions are both right and wrong.
      CASE("F.l1_loss(a, b)", "2x3 2x3", l1_loss(a, b)),
      CASE("F.l1_loss(a, b, reduction='none')", "2x3 2x3", l1_loss(a, b, {.reduction = none})),
      CASE("F.smooth_l1_loss(a * 2, b)", "2x5 2x5", smooth_l1_loss(a * 2, b)),
      CASE("F.smooth_l1_loss(a, b, reduction='none', beta=0.5)", "2x5 2x5",
           smooth_l1_loss(a, b, {.reduction = none, .beta = 0.5})),
      CASE("F.smooth_l1_loss(a, b, reduction='sum', beta=0.0)", "3 3",
           smooth_l1_loss(a, b, {.reduction = sum, .beta = 0})),
      CASE("F.binary_cross_entropy(a.sigmoid(), b.sigmoid())", "2x3 2x3",
           binary_cross_entropy(a.sigmoid(), b.sigmoid())),
      CASE_TO_ORDER(
          0, "F.binary_cross_entropy((a.detach().sign() * 1000 + a).sigmoid(), (b > 0).to(a.dtype), reduction='none')",
          "6 6<2", binary_cross_entropy((a.detach().sign() * 1000 + a).sigmoid(), b > 0, {.reduction = none})),
      CASE("F.binary_cross_entropy_with_logits(a * 3, b)", "2x3 2x3", binary_cross_entropy_with_logits(a * 3, b)),
      CASE("F.binary_cross_entropy_with_logits(a.detach().sign() * 100 + a, (b > 0).to(a.dtype), reduction='none')",
           "6 6<2", binary_cross_entropy_with_logits(a.detach().sign() * 100 + a, b > 0, {.reduction = none})),
      CASE("F.cross_entropy(a, b.softmax(1))", "4x3 4x3", cross_entropy(a, b.softmax(1))),
      CASE("F.cross_entropy(a, b, reduction='sum')", "3 3+", cross_entropy(a, b, {.reduction = sum})),
      CASE("F.cross_entropy(a, b, reduction='none')", "2x3x2 2x3x2=", cross_entropy(a, b, {.reduction = none})),

      // Fused, so they go one order further.
      CASE_TO_ORDER(3, "F.layer_norm(a, b.shape, b, c)", "2x4 4 4", layer_norm(a, b.sizes(), b, c)),
      CASE("F.layer_norm(a, b.shape, b, None, 0.1).relu_()", "2x2x3 2x3", layer_norm(a, b.sizes(), b, {}, 0.1).relu_()),
      CASE("F.layer_norm(a, b.shape, None, b)", "5 5", layer_norm(a, b.sizes(), {}, b)),
      CASE_TO_ORDER(0, "F.layer_norm(a + 5, a.shape[-1:])", "3x150", layer_norm(a + 5, a.size(-1))),
      CASE_TO_ORDER(3, "F.scaled_dot_product_attention(a, b, c)", "2x2 3x2 3x1", scaled_dot_product_attention(a, b, c)),
      CASE("F.scaled_dot_product_attention(a, a, a, is_causal=True).relu()", "2x1x3x2",
           scaled_dot_product_attention(a, a, a, {.is_causal = true}).relu_()),
      CASE("F.scaled_dot_product_attention(a, b, c, is_causal=True, scale=2.0)", "2x2x3 1x4x3 2x4x1",
           scaled_dot_product_attention(a, b, c, {.is_causal = true, .scale = 2})),
      CASE("F.scaled_dot_product_attention(a, b, b, c)", "2x2x3 2x4x3 2x4",
           scaled_dot_product_attention(a, b, b, {.attn_mask = c})),
      CASE("F.scaled_dot_product_attention(a, b, b, c > 0)", "2x4x3 2x2x3 2x4x2<2",
           scaled_dot_product_attention(a, b, b, {.attn_mask = c > 0})),
      CASE("F.scaled_dot_product_attention(a, a, a, dropout_p=1.0)", "3x2",
           scaled_dot_product_attention(a, a, a, {.dropout_p = 1})),
      // Long enough for a second band of queries.
      CASE_TO_ORDER(0, "F.scaled_dot_product_attention(a, b, c, is_causal=True)", "133x2 131x2 131x1",
                    scaled_dot_product_attention(a, b, c, {.is_causal = true})),
      CASE_TO_ORDER(0, "F.scaled_dot_product_attention(a, b, b, is_causal=True)", "131x2 3x2",
                    scaled_dot_product_attention(a, b, b, {.is_causal = true})),
      CASE_TO_ORDER(0, "F.scaled_dot_product_attention(a, b, b, c)",
                    "131x2 3x2 131x3=", scaled_dot_product_attention(a, b, b, {.attn_mask = c})),
      CASE("joined(torch.lstm_cell(a, (b, c), d, e, f, f))", "2x3 2x2 2x2 8x3 8x2 8",
           both(lstm_cell(a, b, c, d, e, f, f))),
      CASE("joined(torch.lstm_cell(a, (b, c), d, e))", "3x2 3x1 3x1 4x2 4x1", both(lstm_cell(a, b, c, d, e))),

      // Average pooling: windows that tile, overlap, reach into padding, and leave a rest.
      CASE("F.avg_pool1d(a, 2)", "2x2x6", avg_pool1d(a, 2)),
      CASE("F.avg_pool1d(a, 3, 2, 1)", "2x6", avg_pool1d(a, {.kernel_size = 3, .stride = 2, .padding = 1})),
      CASE("F.avg_pool2d(a, (2, 3)).relu_()", "1x2x5x6", avg_pool2d(a, {2, 3}).relu_()),
      CASE("F.avg_pool2d(a, 1).relu_()", "1x2x2", avg_pool2d(a, 1).relu_()),
      CASE("F.avg_pool2d(a, (2, 3), (1, 2), (1, 1))", "2x3x4",
           avg_pool2d(a, {.kernel_size = {2, 3}, .stride = {1, 2}, .padding = {1, 1}})),
      CASE("F.avg_pool2d(a, 2)", "0x2x4x5", avg_pool2d(a, 2)),
      CASE("F.avg_pool3d(a, (2, 1, 2), (1, 2, 2), (1, 0, 0))", "1x2x3x4",
           avg_pool3d(a, {{2, 1, 2}, {1, 2, 2}, {1, 0, 0}})),
      CASE("F.adaptive_avg_pool1d(a, 4)", "2x7", adaptive_avg_pool1d(a, 4)),
      CASE("F.adaptive_avg_pool2d(a, 1).relu_()", "2x2x3x3", adaptive_avg_pool2d(a, 1).relu_()),
      CASE("F.adaptive_avg_pool2d(a, (5, 3))", "1x3x8", adaptive_avg_pool2d(a, {5, 3})),
      CASE("F.adaptive_avg_pool3d(a, (2, 1, 2))", "1x1x3x2x4", adaptive_avg_pool3d(a, {2, 1, 2})),
      CASE("F.max_pool1d(F.max_pool2d(F.max_pool3d(a, 1), 2)[0], 2)", "1x1x2x4",
           max_pool1d(max_pool2d(max_pool3d(a, 1), 2)[0], 2)),

      // Interpolation.
      CASE("F.interpolate(a, scale_factor=2.0)", "1x2x2x3", interpolate(a, {.scale_factor = 2})),
      CASE("F.interpolate(a, scale_factor=1.7)", "2x1x5", interpolate(a, {.scale_factor = 1.7})),
      CASE("F.interpolate(a, (3, 2, 5))", "1x1x2x5x3", interpolate(a, {.size = {3, 2, 5}})),
      CASE("F.interpolate(a, 2).relu_()", "1x1x2x2", interpolate(a, {.size = 2}).relu_()),
      CASE("F.interpolate(a, (5, 3), mode='bilinear')", "1x2x2x4", interpolate(a, {.size = {5, 3}, .mode = bilinear})),
      CASE("F.interpolate(a, scale_factor=1.5, mode='bilinear')", "1x1x3x5",
           interpolate(a, {.scale_factor = 1.5, .mode = bilinear})),
      CASE("F.interpolate(a, (1, 7), mode='bilinear', align_corners=True)", "2x1x2x3",
           interpolate(a, {.size = {1, 7}, .mode = bilinear, .align_corners = true})),
  };
}

}  // namespace tally::test
