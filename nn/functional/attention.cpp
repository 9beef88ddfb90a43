// Attention. Its weights grow with the square of the length, so one node saves only the inputs, and each direction
// works out the weights for one band of queries at a time. A causal band leaves out the keys that none of its queries
// sees.
#include <cmath>
#include <limits>

#include "tally/engine/autograd/op.h"
#include "tally/engine/ops/accumulate.h"
#include "tally/engine/tensor/checks.h"
#include "tally/nn/functional.h"

namespace tally {
namespace detail {
namespace {

constexpr double unseen = -std::numeric_limits<double>::infinity();  // the score that softmax turns into 0

// Neighbouring queries, and how many keys they see.
struct Band {
  Index first, queries, keys;

  Tensor queries_of(const Tensor& x) const { return x.narrow(-2, first, queries); }
  Tensor keys_of(const Tensor& x) const { return x.narrow(-2, 0, keys); }
};

// Its tensors all have the same leading dimensions. The mask is added to the scores, and may be undefined.
struct Attention {
  double scale;
  bool causal;

  std::vector<Band> bands(const Tensor& q, const Tensor& k) const {
    constexpr Index least_queries = 128, most_bands = 64;  // lower bands would make the products slow
    const Index queries = q.size(-2), keys = k.size(-2), height = std::max(least_queries, queries / most_bands + 1);
    std::vector<Band> all;
    for (Index first = 0; first < queries || all.empty(); first += height) {
      const Index end = std::min(first + height, queries);
      all.push_back({first, end - first, causal ? std::min(end, keys) : keys});
    }
    return all;
  }

  Tensor weights(const Band& band, const Tensor& q, const Tensor& k, const Tensor& mask) const {
    Tensor scores = matmul(band.queries_of(q) * scale, band.keys_of(k).transpose(-1, -2));
    if (mask.defined()) scores = std::move(scores) + band.queries_of(mask);
    if (causal && scores.numel() > 0) {
      // Keys before the band are seen by all of it. No history is needed: softmax gives a weight of 0 no gradient.
      const Tensor late = scores.detach().slice(-1, band.first, band.keys);
      const TensorOptions there = {.device = q.device()};
      late.masked_fill_(arange(late.size(-1), there) > arange(band.queries, there).unsqueeze(1), unseen);
    }
    return scores.softmax(-1);
  }

  Tensor composed(const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& mask, double dropout_p = 0) const {
    return matmul(dropout(weights({0, q.size(-2), k.size(-2)}, q, k, mask), dropout_p), v);
  }

  Tensor fused(const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& mask) const {
    Op op("attention", {&q, &k, &v});
    int slot = 0;
    for (const Tensor* tensor : {&q, &k, &v, &mask}) op.save(slot++, *tensor);
    const NoGrad no_grad;
    Tensors parts;
    for (const Band& band : bands(q, k)) parts.push_back(matmul(weights(band, q, k, mask), band.keys_of(v)));
    return op.finish(parts.size() == 1 ? parts[0] : cat(parts, -2), *this);
  }

  // The derivative.
  void operator()(Backward& pass) const {
    const Tensor q = pass.saved(0), k = pass.saved(1), v = pass.saved(2), mask = pass.saved(3);
    if (is_grad_enabled()) {
      return pass.differentiate([&](const Tensors& in) { return Tensors{composed(in[0], in[1], in[2], mask)}; },
                                {q, k, v});
    }
    const auto total = [&](std::size_t i, const Tensor& like) { return pass.wants(i) ? zeros_like(like) : Tensor(); };
    Tensor dq = total(0, q), dk = total(1, k), dv = total(2, v);
    for (const Band& band : bands(q, k)) {
      const Tensor g = band.queries_of(pass.grad());
      const Tensor p = weights(band, q, k, mask);
      if (dv.defined()) band.keys_of(dv).add_(matmul(p.transpose(-1, -2), g));
      if (!dq.defined() && !dk.defined()) continue;
      const Tensor d_scores =
          softmax_gradient(matmul(g * scale, band.keys_of(v).transpose(-1, -2)), p, p.dim() - 1, false);
      if (dq.defined()) band.queries_of(dq).copy_(matmul(d_scores, band.keys_of(k)));
      if (dk.defined()) band.keys_of(dk).add_(matmul(d_scores.transpose(-1, -2), band.queries_of(q)));
    }
    pass.give(0, std::move(dq));
    pass.give(1, std::move(dk));
    pass.give(2, std::move(dv));
  }
};

// The leading dimensions that the three broadcast to.
Dims check_attention(const char* name, const Tensor& q, const Tensor& k, const Tensor& v,
                     const AttentionOptions& options) {
  for (const Tensor* required : {&k, &v}) check_same_device(name, q, *required);
  check_alike(name, q, {&k, &v});
  if (q.dim() < 2 || k.dim() < 2 || v.dim() < 2 || q.size(-1) != k.size(-1) || k.size(-2) != v.size(-2)) {
    fail(name, "expected shapes [..., queries, width], [..., keys, width] and [..., keys, any], got {}, {} and {}",
         q.sizes(), k.sizes(), v.sizes());
  }
  if (!(options.dropout_p >= 0 && options.dropout_p <= 1)) {
    fail(name, "expected dropout_p from 0 to 1, got {}", options.dropout_p);
  }
  if (options.is_causal && options.attn_mask.defined()) fail(name, "expected attn_mask or is_causal, got both");
  Dims batch;
  for (const Tensor* x : {&q, &k, &v}) {
    Dims leading;
    for (int d = 0; d < x->dim() - 2; ++d) leading.push_back(x->size(d));
    batch = broadcast_shapes(name, batch, leading);
  }
  return batch;
}

Dims matrices(Dims batch, Index rows, Index columns) {
  batch.push_back(rows);
  batch.push_back(columns);
  return batch;
}

}  // namespace
}  // namespace detail

Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const AttentionOptions& options) {
  const char* name = "scaled_dot_product_attention";
  const Dims batch = detail::check_attention(name, query, key, value, options);
  const auto batched = [&](const Tensor& x) {
    const Dims sizes = detail::matrices(batch, x.size(-2), x.size(-1));
    return sizes == x.sizes() ? x : x.expand(sizes);
  };
  const Tensor q = batched(query), k = batched(key), v = batched(value);

  Tensor mask = options.attn_mask, sees_any;
  if (mask.defined()) {
    const Dims scores = detail::matrices(batch, q.size(-2), k.size(-2));
    detail::check_same_device(name, q, mask);
    if (!detail::broadcasts_to(mask.sizes(), scores)) {
      detail::fail(name, "expected an attn_mask that broadcasts to {}, got {}", scores, mask.sizes());
    }
    mask = (is_floating_point(mask.dtype()) ? mask : where(mask, 0, detail::unseen)).to(q.dtype());
    // As in PyTorch, a query that sees no key gives zeros, and not NaN.
    sees_any = (mask != detail::unseen).any(-1, {.keepdim = true});
    mask = where(sees_any, mask, 0).expand(scores);
  }

  const double width = static_cast<double>(std::max<std::int64_t>(q.size(-1), 1));
  const detail::Attention attention = {options.scale.value_or(1 / std::sqrt(width)), options.is_causal};
  const bool fuses = options.dropout_p == 0 && !(mask.defined() && mask.requires_grad());
  const Tensor result = fuses ? attention.fused(q, k, v, mask) : attention.composed(q, k, v, mask, options.dropout_p);
  return mask.defined() ? where(sees_any, result, 0) : result;
}

}  // namespace tally
