// Everyday operations, from every family of docs/api.md. peer_operations.py has the same under the same names. A case
// that ends in +grad also sums its result, and runs backward.
#include "operations.h"

#include <benchmark/benchmark.h>
#include <tally/tally.h>

#include <string>

namespace bench {
namespace {

using namespace tally;

struct Inputs {
  Inputs() { weights.set_grad(randn_like(weights)); }

  Tensor leaf(const Tensor& values) { return leaves.emplace_back(values.requires_grad_()); }
  template <class Layer>
  Layer trained(Layer layer) {
    for (const Tensor& parameter : layer.parameters()) leaf(parameter);
    return layer;
  }

  Tensors leaves;
  Tensor x = leaf(randn({512, 768})), unit = leaf(rand({512, 768}) * 0.98 + 0.01), w = leaf(randn(768));
  Tensor q = leaf(randn({4, 12, 128, 64})), image = leaf(randn({8, 64, 56, 56})), logits = leaf(randn({256, 10'000}));
  Tensor table = leaf(randn({10'000, 768})), square = leaf(randn({1024, 1024})), sequence = leaf(randn({32, 16, 128}));
  Tensor depthwise = leaf(randn({64, 1, 3, 3})), weights = randn({1024, 1024}).requires_grad_();
  Tensor labels = randint(0, 10'000, 256), places = randint(0, 768, {512, 768}), mask = x > 0;
  nn::LSTM lstm = trained(nn::LSTM(128, 256));
  nn::Conv1d conv1d = trained(nn::Conv1d(64, 64, 5));
  nn::Conv3d conv3d = trained(nn::Conv3d(8, 16, 3));
  nn::ConvTranspose2d conv_transpose = trained(nn::ConvTranspose2d(64, 32, 4, {.stride = 2, .padding = 1}));
  nn::BatchNorm2d norm = trained(nn::BatchNorm2d(64));
  optim::SGD sgd{{weights}, {.momentum = 0.9}};
  optim::AdamW adamw{{weights}};
  optim::Adadelta adadelta{{weights}};
  optim::RMSprop rmsprop{{weights}};
};

Inputs& inputs() {
  static Inputs all;
  return all;
}

void run(benchmark::State& state, const std::function<void(Inputs&)>& call) {
  call(inputs());
  while (state.KeepRunning()) call(inputs());
}

template <class Call>
void add(const std::string& name, Call forward) {
  std::function<void(Inputs&)> call = forward;
  if constexpr (std::is_convertible_v<std::invoke_result_t<Call, Inputs&>, Tensor>) {
    if (name.ends_with("+grad")) call = [=](Inputs& t) { grad({forward(t).sum()}, t.leaves, {.allow_unused = true}); };
  }
  benchmark::RegisterBenchmark(name.c_str(), run, call)->UseRealTime()->Unit(benchmark::kMicrosecond);
}

}  // namespace

#define ADD(name, ...) add(name, []([[maybe_unused]] Inputs& t) { return __VA_ARGS__; })

void add_operations() {
  // The commonest
  ADD("layer_norm+grad", layer_norm(t.x, 768, t.w, t.w));
  ADD("gelu+grad", gelu(t.x));
  ADD("silu+grad", silu(t.x));
  ADD("dropout+grad", dropout(t.x, 0.1));
  ADD("attention+grad", scaled_dot_product_attention(t.q, t.q, t.q, {.is_causal = true}));
  ADD("cross_entropy+grad", cross_entropy(t.logits, t.labels));
  ADD("bce_with_logits+grad", binary_cross_entropy_with_logits(t.x, t.x.detach()));
  ADD("embedding+grad", t.table[t.labels]);
  ADD("avg_pool+grad", avg_pool2d(t.image, 2));
  ADD("global_pool+grad", adaptive_avg_pool2d(t.image, 1));
  ADD("max_pool+grad", max_pool2d(t.image, 2));
  ADD("bilinear+grad", interpolate(t.image, {.scale_factor = 2, .mode = InterpolateMode::bilinear}));
  ADD("depthwise+grad", conv2d(t.image, t.depthwise, {}, {.padding = 1, .groups = 64}));
  ADD("lstm+grad", t.lstm(t.sequence).output);
  ADD("var+grad", t.x.var(1));
  ADD("cumsum", t.logits.cumsum(1));
  ADD("sort", t.x.sort({.dim = 1}).values);
  ADD("argmax", t.logits.argmax(1));
  ADD("transpose", t.square.t().contiguous());
  ADD("cat", cat({t.x, t.x}, 1));
  ADD("where", where(t.x > 0, t.x, 0));
  ADD("column_sum", t.logits.sum(0));
  ADD("randn", randn({512, 768}));
  ADD("matmul", matmul(t.square, t.square));
  // Creation
  ADD("zeros", zeros({512, 768}));
  ADD("arange", arange(400'000));
  ADD("rand", rand({512, 768}));
  ADD("randint", randint(0, 1000, {512, 768}));
  ADD("randperm", randperm(60'000));
  ADD("convert", t.x.to(DType::f64));
  // Element-wise
  ADD("bias+grad", t.x + t.w);
  ADD("divide+grad", t.x / t.unit);
  ADD("pow+grad", t.unit.pow(1.5));
  ADD("cube+grad", t.x.pow(3));
  ADD("clamp+grad", t.x.clamp(-1, 1));
  ADD("maximum+grad", maximum(t.x, t.unit));
  ADD("abs+grad", t.x.abs());
  ADD("log+grad", t.unit.log());
  ADD("log1p+grad", t.unit.log1p());
  ADD("rsqrt+grad", t.unit.rsqrt());
  ADD("erf+grad", t.x.erf());
  ADD("sin+grad", t.x.sin());
  ADD("tanh+grad", t.x.tanh());
  ADD("leaky_relu+grad", leaky_relu(t.x));
  ADD("softplus+grad", softplus(t.x));
  // Masks
  ADD("compare", t.x > t.unit);
  ADD("logic", t.mask & ~t.mask);
  ADD("any", t.mask.any(1));
  ADD("count", t.mask.sum());
  ADD("masked_select+grad", t.x[t.mask]);
  ADD("masked_fill+grad", t.x.masked_fill(t.mask, 0));
  ADD("tril", t.square.tril());
  // Along a dimension
  ADD("mean+grad", t.image.mean({0, 2, 3}));
  ADD("norm+grad", t.x.norm(2, 1));
  ADD("max", t.logits.max());
  ADD("column_max", t.logits.max(0).values);
  ADD("topk", t.logits.topk(5).values);
  ADD("long_sort", t.x.flatten().sort().values);
  ADD("column_cumsum", t.logits.cumsum(0));
  ADD("multinomial", t.unit.multinomial(1));
  ADD("softmax+grad", t.logits.softmax(1));
  ADD("channel_softmax+grad", t.image.log_softmax(1));
  // Shapes, and writes to a part
  ADD("permute", t.image.permute({0, 2, 3, 1}).contiguous());
  ADD("repeat+grad", t.x.repeat({2, 2}));
  ADD("slice+grad", t.image.slice(3, 0, 56, 2));
  ADD("stack+grad", stack(t.image.unbind(1), 3));
  ADD("gather+grad", t.x.gather(1, t.places));
  ADD("index_select+grad", t.logits.index_select(1, t.labels));
  ADD("scatter+grad", t.x.clone().scatter_(1, t.places, t.unit));
  ADD("index_put+grad", t.x.clone().index_put_(t.mask, 0));
  // Layers
  ADD("linear+grad", linear(t.x, t.unit));
  ADD("batched_matmul+grad", matmul(t.q, t.q.transpose(2, 3)));
  ADD("conv1d+grad", t.conv1d(t.image.flatten(2)));
  ADD("conv3d+grad", t.conv3d(t.image.view({8, 8, 8, 56, 56})));
  ADD("conv_transpose+grad", t.conv_transpose(t.image));
  ADD("sliding_avg_pool+grad", avg_pool2d(t.image, {.kernel_size = 3, .stride = 2, .padding = 1}));
  ADD("nearest+grad", interpolate(t.image, {.scale_factor = 2}));
  ADD("batch_norm+grad", t.norm(t.image));
  // Losses
  ADD("soft_cross_entropy+grad", cross_entropy(t.x, t.unit.detach()));
  ADD("bce+grad", binary_cross_entropy(t.unit, t.unit.detach()));
  ADD("mse+grad", mse_loss(t.x, t.unit));
  ADD("smooth_l1+grad", smooth_l1_loss(t.x, t.unit));
  // Training
  ADD("init", nn::init::xavier_uniform_(t.weights));
  ADD("clip", nn::clip_grad_norm_({t.weights}, 1e9));
  ADD("sgd", t.sgd.step());
  ADD("adamw", t.adamw.step());
  ADD("adadelta", t.adadelta.step());
  ADD("rmsprop", t.rmsprop.step());
}

}  // namespace bench
