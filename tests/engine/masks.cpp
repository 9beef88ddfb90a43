// Masks and indices, beyond what the table of operations compares with PyTorch.
#include <cmath>

#include "engine/check.h"

TEST_CASE("a mask is bool, takes a byte an element, and prints as words") {
  const Tensor x = from_vector({-1, 2, -3, 4}, {4});
  CHECK(x[x > 0].mean().item() == 3);
  CHECK(to_string(x > 0) == "tensor([false,  true, false,  true])");
  CHECK(from_vector({true, false}, {2}).dtype() == DType::boolean);
  CHECK(values(full({1}, 0.25, {.dtype = DType::boolean})) == Values{1});
  CHECK(allclose(x > 0, x > 1));
  const std::int64_t before = live_bytes();
  const Tensor mask = ones(1000) > 0;
  CHECK(live_bytes() - before == 1000);
}

TEST_CASE("masks that were stored as i64 still fill, choose, combine and count") {
  const Tensor x = from_vector({-1, 2, -3, 4}, {4}), stored = (x > 0).to(DType::i64);
  CHECK(values(x.masked_fill(stored, 0)) == Values{-1, 0, -3, 0});
  CHECK((where(stored, x, 0).sum() / stored.sum()).item() == 3);
  CHECK(values(x.masked_fill(stored & (x > 3), 0)) == Values{-1, 2, -3, 0});
  CHECK(values(x.masked_fill(stored | (x < -2), 0)) == Values{-1, 0, 0, 0});
  CHECK(values(1 - (x > 0)) == values(1 - stored));
  const Tensor q = randn({4, 2});
  CHECK(equal(scaled_dot_product_attention(q, q, q, {.attn_mask = stored}),
              scaled_dot_product_attention(q, q, q, {.attn_mask = x > 0})));
}

TEST_CASE("what has no meaning for a mask is refused") {
  const Tensor x = ones({2, 3}), mask = x > 0;
  CHECK_ERROR(mask - mask, "[sub] expected numbers, got bool");
  CHECK_ERROR(-mask, "Combine masks with ~");
  CHECK_ERROR(mask += 1, "expected an i64 tensor to hold the i64 result in place, got bool");
  CHECK_ERROR(~x, "expected bool or i64, got f32");
  CHECK_ERROR(mask.mean(), "got bool");
  CHECK_ERROR(x.index_select(0, mask[0]), "expected i64 indices, got bool");
  CHECK_ERROR(x[mask[0]], "expected a mask in the shape of the first dimensions of [2, 3], got [3]");
  CHECK_ERROR(x.index_put_(mask, ones(4)), "expected values that broadcast to [6], got [4]");
  CHECK_ERROR(arange(2).index_put_(arange(2), ones(2)), "expected values that i64 can hold, got f32");
  CHECK_ERROR(x[0].masked_fill_(mask, 0), "expected a mask that broadcasts to [3]");
}

TEST_CASE("on meta a mask can fill, and cannot select") {
  const Tensor x = ones({2, 3}, {.device = "meta"});
  CHECK_ERROR(x[x > 0], "decide the size of the result, got one on meta");
  CHECK(x.index_put_(x > 0, 0).sizes() == Dims{2, 3});
  CHECK(std::isnan(x[arange(2, {.device = "meta"})].add_(1).sum().item()));
}

TEST_CASE("a write to the copy that indices or a mask give is refused, unless the copy is used") {
  const Tensor x = zeros({4, 2}), weight = ones(2, {.requires_grad = true});
  const Tensor rows = GENERATE(arange(2), arange(4) < 2);
  CHECK_ERROR(x[rows] += 1, "x.index_put_(indices, values)");
  CHECK_ERROR(x[rows] *= weight, "index_put_");
  CHECK_ERROR(x[rows].fill_(1), "index_put_");
  CHECK_ERROR(x[rows].copy_(ones(2)).clamp_(0, 0.5), "index_put_");
  CHECK_ERROR(x[rows][0] -= 1, "index_put_");
  CHECK_ERROR(x[rows][arange(1)] -= 1, "index_put_");
  CHECK_ERROR(x[rows].view(-1).slice(0, 1, 3).normal_(), "index_put_");
  CHECK_ERROR(x[rows].data().fill_(1), "index_put_");
  CHECK_ERROR(x[rows].masked_fill_(ones(2) > 0, 1), "index_put_");
  CHECK_ERROR(x[rows].index_put_(arange(1), 1), "index_put_");
  CHECK_ERROR(nn::init::xavier_uniform_(x[rows]), "index_put_");
  CHECK_ERROR(x.index_select(1, arange(1)).fill_(1), "index_copy_");
  CHECK_ERROR(x[0].gather(0, arange(1)) += 1, "scatter_");
  CHECK_ERROR(x[rows].add_(1).view(3), "[view]");  // the first error is the one that is thrown

  const auto named = x[rows];
  named += 1;
  const Tensor kept = x[rows].add_(2);
  const auto roll_out = [](const Tensor& state) {
    double total = 0;
    for (int i = 0; i < 3; ++i) total += state.sum().item(), state += 1;
    return total;
  };
  CHECK(named.sum().item() == 4);
  CHECK(kept.sum().item() == 8);
  CHECK(x[rows].add_(3).argmax().item() == 0);
  CHECK(roll_out(x[rows]) == 12);
  CHECK(x[x > 0].add_(1).sum().item() == 0);
  CHECK_NOTHROW(weight[weight.argmax()].neg_().backward());
  CHECK_FALSE(x.any().item<bool>());

  x.index_put_(rows, x[rows] + 1);
  CHECK(values(x.sum(1)) == Values{2, 2, 0, 0});
}

TEST_CASE("the copy that indices give is reused like any temporary") {
  const Tensor x = ones({4, 1 << 16}), rows = arange(4);
  reset_peak_memory_stats();
  const std::int64_t before = live_bytes();
  const Tensor y = relu(x[rows]) * 2;
  CHECK(memory_stats().requested_bytes.peak - before < 1.1 * 4 * y.numel());
}

TEST_CASE("a causal mask hides a later key, whatever it holds") {
  const std::int64_t length = GENERATE(6, 300);  // one band of queries, and several
  const double bad = GENERATE(as<double>(), NAN, INFINITY);
  const double dropout_p = GENERATE(0.0, 0.1);
  const Tensor q = randn({1, length, 4}), k = randn({1, length, 4}), v = randn({1, length, 4});
  const auto earlier_rows = [&] {
    manual_seed(0);
    return scaled_dot_product_attention(q, k, v, {.dropout_p = dropout_p, .is_causal = true}).slice(1, 0, -1);
  };
  const Tensor clean = earlier_rows();
  k[0][-1].fill_(bad);
  CHECK(equal(earlier_rows(), clean));
}
