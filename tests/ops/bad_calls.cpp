// A bad call throws an error that names the operation, what it expected and what it got, and leaves nothing behind.
#include <limits>

#include "tally/catch.h"
#include "tally/tally.h"

namespace tally::test {
namespace {

struct BadCall {
  const char* code;
  std::string operation, phrase;
  void (*call)();
};

#define BAD(operation, phrase, ...) (BadCall{#__VA_ARGS__, operation, phrase, [] { static_cast<void>(__VA_ARGS__); }})

void check_bad_calls(const std::vector<BadCall>& rows) {
  for (const BadCall& row : rows) {
    const Ledger before = ledger();
    std::string message = "no error";
    try {
      row.call();
    } catch (const Error& error) {
      message = error.what();
    }
    CAPTURE(row.code, row.operation, row.phrase, message);
    CHECK((message.starts_with("[" + row.operation + "] expected ") && message.find(" got ") != message.npos &&
           message.find(row.phrase) != message.npos));
    CHECK((ledger().kinds == before.kinds));
  }
}

Tensor f32(const Dims& sizes) { return ones(sizes); }
Tensor f64(const Dims& sizes) { return ones(sizes, {.dtype = DType::f64}); }
Tensor i64(const Dims& sizes, std::int64_t value = 0) { return full(sizes, value, {.dtype = DType::i64}); }
Tensor leaf(const Dims& sizes) { return ones(sizes, {.requires_grad = true}); }
Tensor remote(const Tensor& tensor) { return tensor.to(Device("cpu:1")); }

constexpr std::int64_t huge = std::numeric_limits<std::int64_t>::max();

}  // namespace

TEST_CASE("Bad creation and element-wise calls", "[errors]") {
  check_bad_calls({
      BAD("zeros", "[2, -1]", zeros({2, -1})),
      BAD("empty", "2^59", empty({huge, 2})),
      BAD("from_vector", "[2, 2]", from_vector({1, 2, 3}, {2, 2})),
      BAD("arange", "0", arange(0, 5, 0)),
      BAD("rand", "i64", rand(2, {.dtype = DType::i64})),
      BAD("randint", "3", randint(3, 3, 2)),
      BAD("zeros_like", "undefined", zeros_like(Tensor())),
      BAD("ones_like", "undefined", ones_like(Tensor())),
      BAD("clone", "undefined", Tensor().clone()),
      BAD("item", "[2]", f32(2).item()),
      BAD("item", "[0]", f32(0).item()),
      BAD("size", "got 2", f32({2, 3}).size(2)),
      BAD("add", "[2, 3] and [4]", f32({2, 3}) + f32(4)),
      BAD("sub", "[0] and [2]", f32(0) - f32(2)),
      BAD("mul", "cpu:1", f32(2) * remote(f32(2))),
      BAD("div", "undefined", f32(2) / Tensor()),
      BAD("pow", "-1", i64(2, 2).pow(-1)),
      BAD("maximum", "[2] and [3]", maximum(f32(2), f32(3))),
      BAD("exp", "undefined", Tensor().exp()),
      BAD("where", "[3]", where(i64(2), f32(3), 0)),
      BAD("where", "cpu:1", where(remote(i64(2)), f32(2), 0)),
      BAD("clamp", "min", f32(2).clamp({}, {})),
      BAD("add", "[2, 3]", f32(3).add_(f32({2, 3}))),
      BAD("add", "leaf", leaf(2).add_(1)),
      BAD("mul", "i64", i64(2).mul_(0.5)),
      BAD("div", "i64", i64(2).div_(2)),
      BAD("exp", "i64", i64(2).exp_()),
      BAD("relu", "view", (leaf({2, 2}) * 2)[0].relu_()),
      BAD("sub", "view", f32({2, 2})[0].sub_(leaf(2))),
      BAD("fill_", "expanded", f32(1).expand(3).fill_(0)),
      BAD("copy_", "[3]", f32(2).copy_(f32(3))),
      BAD("normal_", "-1", f32(2).normal_(0, -1)),
      BAD("uniform_", "2", f32(2).uniform_(2, 1)),
  });
}

TEST_CASE("Bad views, joins, look-ups and reductions", "[errors]") {
  check_bad_calls({
      BAD("view", "[4]", f32({2, 3}).view(4)),
      BAD("view", "reshape", f32({2, 3}).t().view(6)),
      BAD("reshape", "[-1, -1]", f32({2, 3}).reshape({-1, -1})),
      BAD("reshape", "[0, -1]", f32({0, 3}).reshape({0, -1})),
      BAD("reshape", "[-2, -3]", f32({2, 3}).reshape({-2, -3})),
      BAD("flatten", "1", f32({2, 3}).flatten(1, 0)),
      BAD("squeeze", "from -2 to 1, got 2", f32({2, 3}).squeeze(2)),
      BAD("unsqueeze", "got -4", f32({2, 3}).unsqueeze(-4)),
      BAD("permute", "[0, 0]", f32({2, 3}).permute({0, 0})),
      BAD("permute", "[0]", f32({2, 3}).permute({0})),
      BAD("transpose", "got 5", f32({2, 3}).transpose(0, 5)),
      BAD("t", "[2, 3, 4]", f32({2, 3, 4}).t()),
      BAD("expand", "[4, 3]", f32({2, 3}).expand({4, 3})),
      BAD("expand", "[-1, 3]", f32(3).expand({-1, 3})),
      BAD("narrow", "2", f32(3).narrow(0, 2, 2)),
      BAD("narrow", "9223372036854775807", f32(3).narrow(0, 1, huge)),
      BAD("slice", "got 0", f32(3).slice(0, 0, 3, 0)),
      BAD("select", "got 3", f32(3)[3]),
      BAD("select", "scalar", f32({})[0]),
      BAD("split", "got 0", f32(3).split(0)),
      BAD("chunk", "got 0", f32(3).chunk(0)),
      BAD("unbind", "scalar", f32({}).unbind()),
      BAD("cat", "none", cat({})),
      BAD("cat", "[2, 4]", cat({f32({2, 3}), f32({2, 4})})),
      BAD("cat", "scalar", cat({f32({}), f32({})})),
      BAD("cat", "cpu:1", cat({f32(2), remote(f32(2))})),
      BAD("cat", "undefined", cat({f32(2), Tensor()})),
      BAD("stack", "[3]", stack({f32(2), f32(3)})),
      BAD("stack", "got 2", stack({f32(2)}, 2)),
      BAD("gather", "f32", f32(3).gather(0, f32(1))),
      BAD("gather", "got 3", f32(3).gather(0, i64(1, 3))),
      BAD("gather", "[3, 1]", f32({2, 3}).gather(1, i64({3, 1}))),
      BAD("gather", "cpu:1", f32(3).gather(0, remote(i64(1)))),
      BAD("index_select", "got -1", f32(3).index_select(0, i64(1, -1))),
      BAD("index_select", "got 0", f32(0).index_select(0, i64(1))),
      BAD("index_select", "[1, 1]", f32(3).index_select(0, i64({1, 1}))),
      BAD("embedding", "got 4", embedding(i64(2, 4), f32({4, 3}))),
      BAD("embedding", "[4]", embedding(i64(2), f32(4))),
      BAD("embedding", "f32", embedding(f32(2), f32({4, 3}))),
      BAD("sum", "got 2", f32({2, 3}).sum(2)),
      BAD("sum", "[1, -1]", f32({2, 3}).sum({1, -1})),
      BAD("sum", "undefined", Tensor().sum()),
      BAD("mean", "i64", i64(2).mean()),
      BAD("var", "i64", i64(2).var()),
      BAD("std", "got 1", f32(2).std(1)),
      BAD("max", "[0]", f32(0).max()),
      BAD("min", "[2, 0]", f32({2, 0}).min(1)),
      BAD("argmax", "[0]", f32(0).argmax()),
      BAD("topk", "4 or more elements", f32(3).topk(4)),
      BAD("topk", "got -1", f32(3).topk(-1)),
      BAD("softmax", "i64", i64(2).softmax(0)),
      BAD("log_softmax", "got 1", f32(2).log_softmax(1)),
  });
}

TEST_CASE("Bad products, losses, windows and cells", "[errors]") {
  check_bad_calls({
      BAD("matmul", "[2, 3] and [4, 5]", matmul(f32({2, 3}), f32({4, 5}))),
      BAD("matmul", "[]", matmul(f32({}), f32(1))),
      BAD("matmul", "3", matmul(f32({2, 1, 1}), f32({3, 1, 1}))),
      BAD("matmul", "f32 and f64", matmul(f32(2), f64(2))),
      BAD("matmul", "i64", matmul(i64(2), i64(2))),
      BAD("matmul", "cpu:1", matmul(f32(2), remote(f32(2)))),
      BAD("matmul", "undefined", matmul(f32(2), Tensor())),
      BAD("linear", "[2, 5]", linear(f32({2, 5}), f32({4, 3}))),
      BAD("linear", "[3]", linear(f32({2, 3}), f32({4, 3}), f32(3))),
      BAD("linear", "f64", linear(f32({2, 3}), f32({4, 3}), f64(4))),
      BAD("linear", "undefined", linear(f32({2, 3}), Tensor())),
      BAD("nll_loss", "[3]", nll_loss(f32({2, 3}), i64(3))),
      BAD("nll_loss", "got -1", nll_loss(f32({2, 3}), i64(2, -1))),
      BAD("nll_loss", "scalar", nll_loss(f32({}), i64({}))),
      BAD("cross_entropy", "got 3", cross_entropy(f32({2, 3}), i64(2, 3))),
      BAD("cross_entropy", "f32", cross_entropy(f32({2, 3}), f32(2))),
      BAD("cross_entropy", "i64", cross_entropy(i64({2, 3}), i64(2))),
      BAD("cross_entropy", "cpu:1", cross_entropy(f32({2, 3}), remote(i64(2)))),
      BAD("mse_loss", "[3]", mse_loss(f32(2), f32(3))),
      BAD("conv1d", "[5]", conv1d(f32(5), f32({1, 1, 3}))),
      BAD("conv1d", "2", conv1d(f32({1, 1, 2}), f32({1, 1, 3}))),
      BAD("conv1d", "stride", conv1d(f32({1, 5}), f32({1, 1, 3}), {}, {.stride = 0})),
      BAD("conv1d", "padding", conv1d(f32({1, 5}), f32({1, 1, 3}), {}, {.padding = -1})),
      BAD("conv1d", "padding", conv1d(f32({1, 5}), f32({1, 1, 3}), {}, {.padding = huge})),
      BAD("conv1d", "output_padding", conv1d(f32({1, 5}), f32({1, 1, 3}), {}, {.output_padding = 1})),
      BAD("conv1d", "groups", conv1d(f32({1, 5}), f32({1, 1, 3}), {}, {.groups = 0})),
      BAD("conv1d", "[3, 1, 3]", conv1d(f32({2, 5}), f32({3, 1, 3}), {}, {.groups = 2})),
      BAD("conv1d", "[1, 1, 0]", conv1d(f32({1, 5}), f32({1, 1, 0}))),
      BAD("conv1d", "undefined", conv1d(f32({1, 5}), Tensor())),
      BAD("conv2d", "[1, 2, 4, 4]", conv2d(f32({1, 2, 4, 4}), f32({1, 3, 2, 2}))),
      BAD("conv2d", "[2]", conv2d(f32({1, 4, 4}), f32({1, 1, 2, 2}), f32(2))),
      BAD("conv2d", "[1, 1, 1]", conv2d(f32({1, 4, 4}), f32({1, 1, 2, 2}), {}, {.dilation = {1, 1, 1}})),
      BAD("conv3d", "f32 and f64", conv3d(f32({1, 2, 2, 2}), f64({1, 1, 1, 1, 1}))),
      BAD("conv_transpose1d", "output_padding",
          conv_transpose1d(f32({1, 5}), f32({1, 1, 3}), {}, {.stride = 2, .output_padding = 2})),
      BAD("conv_transpose1d", "leaves 0", conv_transpose1d(f32({1, 2}), f32({1, 1, 1}), {}, {.padding = 1})),
      BAD("conv_transpose2d", "[1, 2, 2, 2]", conv_transpose2d(f32({2, 3, 3}), f32({1, 2, 2, 2}))),
      BAD("conv_transpose3d", "cpu:1", conv_transpose3d(f32({1, 2, 2, 2}), remote(f32({1, 1, 1, 1, 1})))),
      BAD("max_pool1d", "kernel_size", max_pool1d(f32({1, 4}), {})),
      BAD("max_pool1d", "padding", max_pool1d(f32({1, 4}), {.kernel_size = 2, .padding = 2})),
      BAD("max_pool1d", "0", max_pool1d(f32({1, 0}), {.kernel_size = 2, .padding = 1})),
      BAD("max_pool2d", "3", max_pool2d(f32({1, 2, 2}), {.kernel_size = 3})),
      BAD("max_pool3d", "[2, 2]", max_pool3d(f32({2, 2}), {.kernel_size = 1})),
      BAD("batch_norm", "[3]", batch_norm(f32(3), f32(3), f32(3))),
      BAD("batch_norm", "[2]", batch_norm(f32({2, 3}), f32(3), f32(3), f32(2))),
      BAD("batch_norm", "running", batch_norm(f32({2, 3}), {}, {})),
      BAD("batch_norm", "running", batch_norm(f32({2, 3}), f32(3), {}, {}, {}, {.training = true})),
      BAD("batch_norm", "[1, 3]", batch_norm(f32({1, 3}), {}, {}, {}, {}, {.training = true})),
      BAD("batch_norm", "f64", batch_norm(f32({2, 3}), f64(3), f64(3))),
      BAD("gru_cell", "[3, 2]", gru_cell(f32({2, 3}), f32({3, 2}), f32({6, 3}), f32({6, 2}))),
      BAD("gru_cell", "[6, 4]", gru_cell(f32({2, 3}), f32({2, 2}), f32({6, 4}), f32({6, 2}))),
      BAD("gru_cell", "[5]", gru_cell(f32({2, 3}), f32({2, 2}), f32({6, 3}), f32({6, 2}), f32(5), f32(6))),
      BAD("gru_cell", "undefined", gru_cell(f32({2, 3}), {}, f32({6, 3}), f32({6, 2}))),
  });
}

TEST_CASE("Bad masks, norms, draws and writes to a part", "[errors]") {
  check_bad_calls({
      BAD("and", "f32", i64(2) & f32(2)),
      BAD("or", "[2] and [3]", i64(2) | i64(3)),
      BAD("isnan", "undefined", Tensor().isnan()),
      BAD("masked_fill", "f32", f32(2).masked_fill(f32(2), 0)),
      BAD("masked_fill", "[2]", f32(2).masked_fill(i64(2), f32(2))),
      BAD("masked_fill", "fits i64", i64(2).masked_fill(i64(2), 1e30)),
      BAD("tril", "[3]", f32(3).tril()),
      BAD("any", "2", f32(3).any(2)),
      BAD("norm", "0.5", f32(3).norm(0.5)),
      BAD("norm", "i64", i64(3).norm()),
      BAD("norm", "[0]", f32(0).norm(std::numeric_limits<double>::infinity())),
      BAD("cumsum", "1", f32(3).cumsum(1)),
      BAD("sort", "1", f32(3).sort({.dim = 1})),
      BAD("repeat", "[2]", f32({2, 2}).repeat(2)),
      BAD("repeat", "[-1]", f32(2).repeat(-1)),
      BAD("repeat", "2^59", f32(4).repeat(huge)),
      BAD("view_as", "undefined", f32(2).view_as({})),
      BAD("index", "f32", f32(3)[f32(1)]),
      BAD("index", "-4", f32(3)[i64(1, -4)]),
      BAD("index", "scalar", f32({})[i64(1)]),
      BAD("randperm", "-1", randperm(-1)),
      BAD("randn_like", "i64", randn_like(i64(2))),
      BAD("multinomial", "[2, 2, 2]", f32({2, 2, 2}).multinomial(1)),
      BAD("multinomial", "at most 2, got 3", f32(2).multinomial(3)),
      BAD("multinomial", "negative", (-f32(2)).multinomial(1)),
      BAD("multinomial", "NaN", (f32(2) * 0 / 0).multinomial(1)),
      BAD("multinomial", "above 0", (f32(2) * 0).multinomial(1, true)),
      BAD("multinomial", "2 or more weights", from_vector({0, 1, 0}, 3).multinomial(2)),
      BAD("add", "select_scatter_, slice_scatter_, scatter_ or index_copy_", f32({2, 2})[0].add_(leaf(2))),
      BAD("select_scatter_", "got 2", f32({2, 3}).select_scatter_(f32(3), 0, 2)),
      BAD("select_scatter_", "[3], got [2]", f32({2, 3}).select_scatter_(f32(2), 0, 0)),
      BAD("select_scatter_", "a leaf", leaf({2, 3}).select_scatter_(f32(3), 0, 0)),
      BAD("slice_scatter_", "step", f32(3).slice_scatter_(f32(3), 0, 0, 3, 0)),
      BAD("slice_scatter_", "a view", f32({2, 3})[0].slice_scatter_(leaf(3))),
      BAD("slice_scatter_", "cpu:1", f32(3).slice_scatter_(remote(f32(3)))),
      BAD("scatter_", "got 3", f32(3).scatter_(0, i64(1, 3), 0)),
      BAD("scatter_", "[3, 1]", f32({2, 2}).scatter_(1, i64({3, 1}), 0)),
      BAD("scatter_", "covers", f32(3).scatter_(0, i64(2), f32(1))),
      BAD("scatter_", "f64", f32(3).scatter_(0, i64(2), f64(2))),
      BAD("index_copy_", "[2, 3], got [3, 3]", f32({4, 3}).index_copy_(0, i64(2), f32({3, 3}))),
      BAD("index_copy_", "-1", f32(3).index_copy_(0, i64(1, -1), f32(1))),
      BAD("index_copy_", "undefined", f32(3).index_copy_(0, i64(1), {})),
  });
}

TEST_CASE("Bad calls of network functions", "[errors]") {
  check_bad_calls({
      BAD("gelu", "undefined", gelu({})),
      BAD("softplus", "beta", softplus(f32(2), 0)),
      BAD("dropout", "1.5", dropout(f32(2), 1.5)),
      BAD("dropout", "i64", dropout(i64(2))),
      BAD("layer_norm", "[2, 3] ends with, got [2]", layer_norm(f32({2, 3}), 2)),
      BAD("layer_norm", "weight", layer_norm(f32({2, 3}), 3, f32(2))),
      BAD("layer_norm", "f64", layer_norm(f32({2, 3}), 3, {}, f64(3))),
      BAD("layer_norm", "eps", layer_norm(f32({2, 3}), 3, {}, {}, -1)),
      BAD("lstm_cell", "a cell", lstm_cell(f32({2, 3}), f32({2, 2}), f32({1, 2}), f32({8, 3}), f32({8, 2}))),
      BAD("lstm_cell", "[8, 3]", lstm_cell(f32({2, 3}), f32({2, 2}), f32({2, 2}), f32({6, 3}), f32({8, 2}))),
      BAD("scaled_dot_product_attention", "[2, 3], [2, 4] and [2, 3]",
          scaled_dot_product_attention(f32({2, 3}), f32({2, 4}), f32({2, 3}))),
      BAD("scaled_dot_product_attention", "[2] and [3]",
          scaled_dot_product_attention(f32({2, 1, 1}), f32({3, 1, 1}), f32({1, 1}))),
      BAD("scaled_dot_product_attention", "[2, 2], got [3]",
          scaled_dot_product_attention(f32({2, 3}), f32({2, 3}), f32({2, 3}), {.attn_mask = i64(3)})),
      BAD("scaled_dot_product_attention", "both",
          scaled_dot_product_attention(f32({1, 1}), f32({1, 1}), f32({1, 1}),
                                       {.attn_mask = i64(1), .is_causal = true})),
      BAD("scaled_dot_product_attention", "dropout_p",
          scaled_dot_product_attention(f32({1, 1}), f32({1, 1}), f32({1, 1}), {.dropout_p = -1})),
      BAD("avg_pool1d", "padding", avg_pool1d(f32({1, 4}), {.kernel_size = 2, .padding = 2})),
      BAD("avg_pool2d", "window", avg_pool2d(f32({1, 2, 2}), 3)),
      BAD("adaptive_avg_pool2d", "output_size", adaptive_avg_pool2d(f32({1, 2, 2}), 0)),
      BAD("adaptive_avg_pool3d", "[2, 2]", adaptive_avg_pool3d(f32({2, 2}), 1)),
      BAD("interpolate", "neither", interpolate(f32({1, 1, 2}), {})),
      BAD("interpolate", "both", interpolate(f32({1, 1, 2}), {.size = 2, .scale_factor = 2})),
      BAD("interpolate", "0.1", interpolate(f32({1, 1, 2}), {.scale_factor = 0.1})),
      BAD("interpolate", "[1, 1, 2]", interpolate(f32({1, 1, 2}), {.size = 4, .mode = InterpolateMode::bilinear})),
      BAD("interpolate", "align_corners", interpolate(f32({1, 1, 2}), {.size = 4, .align_corners = true})),
      BAD("l1_loss", "[2, 1]", l1_loss(f32({2, 1}), f32(2))),
      BAD("smooth_l1_loss", "beta", smooth_l1_loss(f32(2), f32(2), {.beta = -1})),
      BAD("binary_cross_entropy", "probabilities from 0 to 1", binary_cross_entropy(f32(2) * 2, f32(2))),
      BAD("binary_cross_entropy", "targets from 0 to 1", binary_cross_entropy(f32(2), -f32(2))),
      BAD("binary_cross_entropy_with_logits", "[2, 1]", binary_cross_entropy_with_logits(f32({2, 1}), f32(2))),
      BAD("cross_entropy", "[2, 3], got [2, 4]", cross_entropy(f32({2, 3}), f32({2, 4}))),
      BAD("cross_entropy", "1 class", cross_entropy(f32({2, 0}), f32({2, 0}))),
      BAD("cross_entropy", "soft labels", cross_entropy(f32({2, 3}), f32({2, 3}), {.ignore_index = 0})),
  });
}

TEST_CASE("Bad layers and optimizers", "[errors]") {
  check_bad_calls({
      BAD("Linear", "in_features of 1 or more, got 0", nn::Linear(0, 2)),
      BAD("Embedding", "got -1", nn::Embedding(2, -1)),
      BAD("conv2d", "2 groups, got 3 and 4", nn::Conv2d(3, 4, 1, {.groups = 2})),
      BAD("conv2d", "[1, 2, 3]", nn::Conv2d(3, 4, {1, 2, 3})),
      BAD("BatchNorm2d", "[2, 3]", nn::BatchNorm2d(3)(f32({2, 3}))),
      BAD("GRU", "num_layers", nn::GRU(3, 4, {.num_layers = 0})),
      BAD("GRU", "[5, 1, 2]", nn::GRU(3, 4)(f32({5, 1, 2}))),
      BAD("GRU", "[0, 1, 3]", nn::GRU(3, 4)(f32({0, 1, 3}))),
      BAD("GRU", "[1, 1, 4], got [1, 4]", nn::GRU(3, 4)(f32({5, 1, 3}), f32({1, 4}))),
      BAD("GRU", "f64", nn::GRU(3, 4)(f64({5, 1, 3}))),
      BAD("Sequential", "got 0", nn::Sequential()[0]),
      BAD("SGD", "none", optim::SGD(Tensors())),
      BAD("SGD", "lr", optim::SGD({leaf(2)}, {.lr = -1})),
      BAD("SGD", "nesterov", optim::SGD({leaf(2)}, {.nesterov = true})),
      BAD("Adam", "mul", optim::Adam({leaf(2) * 2})),
      BAD("Adam", "beta2", optim::Adam({leaf(2)}, {.beta2 = 1})),
  });
}

}  // namespace tally::test
