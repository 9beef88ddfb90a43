// What the table of cases cannot show: how draws are distributed, and how many bytes are saved.
#include <cmath>

#include "support/formula.h"
#include "tally/catch.h"
#include "tally/tally.h"

namespace tally::test {
namespace {

constexpr std::int64_t draw_count = 20'000;

// Whether the share of true elements is within four standard deviations of `odds`.
bool happens(const Tensor& events, double odds) {
  const auto count = static_cast<double>(events.numel());
  return std::abs(events.sum().item() / count - odds) <= 4 * std::sqrt(odds * (1 - odds) / count);
}

// The bytes that the history of `f(x)` keeps, in units of x. The input is a temporary, so it counts if it is saved.
template <class F>
double inputs_saved(const Dims& sizes, F f) {
  const Tensor leaf = empty(sizes, {.device = "meta", .requires_grad = true});
  const auto bytes = [] { return static_cast<double>(memory_stats("meta").requested_bytes.current); };
  const double before = bytes();
  const Tensor loss = f(leaf.clone()).sum();
  return (bytes() - before) / static_cast<double>(leaf.numel() * 4);
}

}  // namespace

TEST_CASE("Dropout drops its share, and its gradient follows its mask", "[functions]") {
  manual_seed(0);
  const Tensor x = ones(draw_count, {.requires_grad = true}), y = dropout(x, 0.75);
  CHECK(happens(y == 0, 0.75));
  CHECK(happens(y == 4, 0.25));
  CHECK(equal(grad({y.sum()}, {x})[0], y));
  CHECK_FALSE(equal(dropout(x, 0.75), y));
}

TEST_CASE("Attention drops weights, and not outputs", "[functions]") {
  const auto attend = [](const Tensors& in) {
    manual_seed(0);
    return scaled_dot_product_attention(in[0], in[1], in[2], {.dropout_p = 0.5, .is_causal = true});
  };
  CHECK(gradcheck(attend, make_inputs("3x2 3x2 3x2", DType::f64), {.order = 2}).mismatch == "");
  // Each of two equal weights becomes 0 or 1.
  const Tensor sums =
      scaled_dot_product_attention(zeros({draw_count, 1}), ones({2, 1}), ones({2, 1}), {.dropout_p = 0.5});
  CHECK(happens(sums == 1, 0.5));
}

TEST_CASE("multinomial and randperm draw with the right odds", "[functions]") {
  manual_seed(0);
  const Tensor weights = from_vector({0, 2, 0, 5, 3, 0}, 6), rows = weights.expand({draw_count, 6});
  const Tensor pairs = rows.multinomial(2);
  for (const Tensor& drawn : {weights.multinomial(draw_count, true), rows.multinomial(1), pairs.select(1, 0)}) {
    for (int i = 0; i < 6; ++i) CHECK(happens(drawn == i, weights[i].item() / 10));
  }
  CHECK(happens(pairs.select(1, 0) == pairs.select(1, 1), 0));
  CHECK(happens(pairs.select(1, 1) == 1, 0.5 * 2 / 5 + 0.3 * 2 / 7));

  const Tensor order = randperm(draw_count);
  CHECK(happens(order.slice(0, 0, draw_count / 2) < draw_count / 4, 0.25));
  CHECK(happens(randn_like(zeros(draw_count)) > 1, 0.1587));
  CHECK(happens(rand_like(zeros(draw_count)) < 0.3, 0.3));
}

TEST_CASE("Binary cross-entropy has finite gradients where it is certain", "[functions]") {
  const Tensor target = from_vector({1, 0, 1, 0}, 4);
  const auto gradient = [&](const std::vector<float>& values,
                            Tensor (*loss)(const Tensor&, const Tensor&, const LossOptions&)) {
    const Tensor x = from_vector(values, 4, {.requires_grad = true});
    return grad({loss(x, target, {.reduction = Reduction::sum})}, {x})[0];
  };
  CHECK(allclose(gradient({100, 100, -100, -100}, binary_cross_entropy_with_logits), from_vector({0, 1, -1, 0}, 4)));
  CHECK(allclose(gradient({1, 1, 0, 0}, binary_cross_entropy), from_vector({0, 1e12, -1e12, 0}, 4)));
}

TEST_CASE("A write with a bad index changes nothing", "[functions]") {
  const Tensor x = zeros(3);
  CHECK_THROWS_AS(x.scatter_(0, from_vector<int>({0, 3}, 2), 1), Error);
  CHECK(equal(x, zeros(3)));
}

TEST_CASE("Network functions save what PyTorch's do, or less", "[functions]") {
  const Dims sizes = {1, 12, 512, 64};
  const Tensor weight = ones(64, {.device = "meta", .requires_grad = true}), target = zeros(sizes, {.device = "meta"});
  using X = const Tensor&;
  const auto about = [](double inputs) { return [=](double saved) { return std::abs(saved - inputs) < 0.01; }; };
  const auto none = about(0), one = about(1);
  CHECK(one(inputs_saved(sizes, [](X x) { return gelu(x); })));
  CHECK(one(inputs_saved(sizes, [](X x) { return gelu(x, {GeluApproximation::tanh}); })));
  CHECK(one(inputs_saved(sizes, [](X x) { return silu(x); })));
  CHECK(one(inputs_saved(sizes, [](X x) { return softplus(x); })));
  CHECK(one(inputs_saved(sizes, [](X x) { return dropout(x); })));
  CHECK(one(inputs_saved(sizes, [&](X x) { return binary_cross_entropy(x, target); })));
  CHECK(one(inputs_saved(sizes, [&](X x) { return binary_cross_entropy_with_logits(x, target); })));
  CHECK(one(inputs_saved(sizes, [](X x) { return scaled_dot_product_attention(x, x, x, {.is_causal = true}); })));
  CHECK(about(1 + 2.0 / 64)(inputs_saved(sizes, [&](X x) { return layer_norm(x, 64, weight, weight); })));
  CHECK(none(inputs_saved(sizes, [](X x) { return avg_pool2d(x, {.kernel_size = 3, .stride = 2}); })));
  CHECK(none(inputs_saved(sizes, [](X x) { return adaptive_avg_pool2d(x, 1); })));
  CHECK(none(inputs_saved(sizes, [](X x) { return interpolate(x, {.size = 99, .mode = InterpolateMode::bilinear}); })));
  CHECK(none(inputs_saved(sizes, [](X x) { return x.cumsum(2); })));
  CHECK(none(inputs_saved(sizes, [](X x) { return x.select_scatter_(x[0][0].clone(), 1, 3); })));
}

TEST_CASE("an LSTM over many rows and steps equals its cell, step by step", "[functions]") {
  nn::LSTM lstm(3, 260, {.bias = false});
  lstm.to(DType::f64);
  const Tensors weights = lstm.parameters();
  const Tensor input = randn({6, 9, 3}, {.dtype = DType::f64});
  Tensor hidden = zeros({9, 260}, input.options()), cell = hidden;
  for (const Tensor& row : input.unbind()) {
    const Tensors gates = (linear(row, weights[0]) + linear(hidden, weights[1])).chunk(4, 1);
    cell = gates[1].sigmoid() * cell + gates[0].sigmoid() * gates[2].tanh();
    hidden = gates[3].sigmoid() * cell.tanh();
  }
  const Tensor last = lstm(input).output[-1];
  CHECK(allclose(last, hidden, {1e-10, 1e-12}));
  CHECK(allclose(grad({last.sum()}, weights)[1], grad({hidden.sum()}, weights)[1], {1e-10, 1e-12}));
}

}  // namespace tally::test
