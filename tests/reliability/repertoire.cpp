#include "reliability/repertoire.h"

#include <algorithm>
#include <cmath>

#include "support/formula.h"
#include "tally/engine/ops/accumulate.h"

namespace tally::test {
namespace {

// Saves an input and an output, and skips the gradient that nobody wants.
struct ProductAndGrowth : Function {
  Tensors forward(const Tensors& in) override {
    const Tensor growth = in[0].exp();
    save_for_backward({in[0], in[1], growth});
    return {in[0] * in[1], growth};
  }
  Tensors backward(const Tensors& grads) override {
    const Tensors saved = saved_tensors();
    Tensors results(2);
    if (needs_input_grad(0)) results[0] = detail::sum_to(grads[0] * saved[1], saved[0].sizes()) + grads[1] * saved[2];
    if (needs_input_grad(1)) results[1] = grads[0] * saved[0];
    return results;
  }
};

// An operand whose handle the program has given up is then the only one, and its buffer may be reused.
Tensor take(Tensor& operand) { return std::move(operand); }

Tensors listed(Tensor result) { return {std::move(result)}; }
Tensors listed(Tensors results) { return results; }

Dims resized(Dims sizes, std::int64_t dim, std::int64_t size) {
  if (!sizes.empty()) sizes[static_cast<int>(dim)] = size;
  return sizes;
}

Tensor indices(const Dims& sizes, std::int64_t bound, std::int64_t salt) {
  return integers(sizes, salt, std::max<std::int64_t>(bound, 1));
}

Tensor taps(const Tensor& matrix) { return stack({matrix, -0.5 * matrix}, -1); }

// The same numbers at each replay, and the program's own left alone.
template <class F>
Tensor with_seed(std::int64_t seed, F draw) {
  const Tensor state = get_rng_state();
  manual_seed(seed);
  Tensor result = draw();
  set_rng_state(state);
  return result;
}

Tensor dropped(Tensor x, std::int64_t seed) {
  return with_seed(seed, [&] { return dropout(std::move(x), 0.25); });
}

Tensor sampled_rows(const Tensor& x, std::int64_t seed) {
  const Tensor weights = ones(x.size(0));
  const Tensor rows = with_seed(seed, [&] { return seed % 2 ? randperm(x.size(0)) : weights.multinomial(2, true); });
  return x[rows] + with_seed(seed, [&] { return randn_like(x[0]); });
}

Tensor noisy_product(const Tensors& in) { return dropped(in[0].sin(), 1) * checkpoint(nn::Tanh(), in[1]); }

Tensor offloaded_product(const Tensors& in) {
  const SavedTensorsHooks hooks([](const Tensor& t) { return std::pair(t.device(), t.detach().to(Device("cpu:2"))); },
                                [](const auto& packed) { return packed.second.to(packed.first); });
  return noisy_product(in);
}

Tensor as_image(const Tensor& x) { return x.unsqueeze(0).unsqueeze(0); }

// As one tensor, since the oracle takes an operation's results to be independent, and h is made from c.
Tensor side_by_side(const std::pair<Tensor, Tensor>& state) { return cat({state.first, state.second}, 1); }

}  // namespace

#define OPERATION(effect, domain, arity, ...)                                                                       \
  Operation {                                                                                                       \
    "" #__VA_ARGS__, Operation::effect, Operation::domain, arity,                                                   \
        []([[maybe_unused]] Tensor&& a, [[maybe_unused]] Tensor&& b, [[maybe_unused]] Tensor&& c, Choices chosen) { \
          [[maybe_unused]] const auto [d, n, k] = chosen;                                                           \
          return listed(__VA_ARGS__);                                                                               \
        }                                                                                                           \
  }

std::span<const Operation> repertoire() {
  static const Operation table[] = {
      OPERATION(fresh, any, 2, take(a) + take(b)),
      OPERATION(fresh, any, 2, take(a) - take(b)),
      OPERATION(fresh, any, 2, take(a) * take(b)),
      OPERATION(fresh, nonzero, 2, take(a) / take(b)),
      OPERATION(fresh, positive, 2, pow(take(a), take(b))),
      OPERATION(fresh, distinct, 2, maximum(take(a), take(b))),
      OPERATION(fresh, nonzero, 3, where(-a < 0, take(b), take(c))),
      OPERATION(fresh, any, 1, 0.5 * take(a) + 1),
      OPERATION(fresh, any, 1, take(a).exp()),
      OPERATION(fresh, any, 1, take(a).square()),
      OPERATION(fresh, any, 1, take(a).pow(3)),
      OPERATION(fresh, any, 1, take(a).sin()),
      OPERATION(fresh, any, 1, take(a).tanh()),
      OPERATION(fresh, any, 1, take(a).sigmoid()),
      OPERATION(fresh, positive, 1, take(a).log()),
      OPERATION(fresh, positive, 1, take(a).sqrt()),
      OPERATION(fresh, nonzero, 1, take(a).abs()),
      OPERATION(fresh, nonzero, 1, take(a).sign()),
      OPERATION(fresh, nonzero, 1, take(a).relu()),
      OPERATION(fresh, nonzero, 1, leaky_relu(take(a), k % 2 ? 0.25 : -0.25)),
      OPERATION(fresh, nonzero, 1, a.clamp({}, 0)),
      OPERATION(fresh, any, 1, take(a).erf()),
      OPERATION(fresh, positive, 1, take(a).log1p()),
      OPERATION(fresh, positive, 1, take(a).rsqrt()),
      OPERATION(fresh, any, 1, gelu(take(a), {k % 2 ? GeluApproximation::tanh : GeluApproximation::none})),
      OPERATION(fresh, any, 1, silu(take(a))),
      OPERATION(fresh, any, 1, softplus(take(a))),
      OPERATION(fresh, any, 1, dropped(take(a), k)),
      OPERATION(fresh, nonzero, 2, a.masked_fill(((a > 0) & (-b < 0).any()) | a.isnan().all(), 0.5)),
      OPERATION(fresh, nonzero, 1, a[a > 0]),
      OPERATION(fresh, nonzero, 2, a[~(-b < 0)]),
      OPERATION(fresh, nonzero, 2, a * ((a > 0) ^ (-b < 0)) + (b < 0).sum()),
      OPERATION(fresh, any, 1, k % 2 ? a.tril(k % 3 - 1) : a.triu(k % 3 - 1)),
      OPERATION(fresh, any, 1, a.repeat(resized(a.sum({}, {.keepdim = true}).sizes(), d, 2))),
      OPERATION(fresh, any, 1, a.clone()),
      OPERATION(fresh, any, 1, a.to(Device("cpu:1")).cos().to(a.device())),

      OPERATION(fresh, any, 1, a.sum()),
      OPERATION(fresh, any, 1, a.sum(d, {.keepdim = k % 2 == 0})),
      OPERATION(fresh, any, 1, a.mean(d)),
      OPERATION(fresh, any, 1, a.var(d)),
      OPERATION(fresh, any, 1, a.softmax(d)),
      OPERATION(fresh, any, 1, a.log_softmax(d)),
      OPERATION(fresh, distinct, 1, a.max()),
      OPERATION(fresh, distinct, 1, a.topk(1 + k % 2, {.dim = d}).values),
      OPERATION(fresh, distinct, 1, max_pool1d(a, {.kernel_size = 2, .stride = 1, .padding = 1})),
      OPERATION(fresh, any, 1, a.index_select(d, indices(1 + k % 2, n, k))),
      OPERATION(fresh, any, 1, a.gather(d, indices(a.sizes(), n, k))),
      OPERATION(fresh, any, 1, cross_entropy(a, indices(a.size(0), a.size(-1), k))),
      OPERATION(fresh, any, 2, cross_entropy(a, b)),
      OPERATION(fresh, distinct, 2, l1_loss(a, b)),
      OPERATION(fresh, any, 2, smooth_l1_loss(a, b)),
      OPERATION(fresh, any, 2, binary_cross_entropy(a.sin().sigmoid(), b.sigmoid())),
      OPERATION(fresh, any, 2, binary_cross_entropy_with_logits(a, b, {.reduction = Reduction::none})),
      OPERATION(fresh, nonzero, 1, a.norm(1 + k % 3, d)),
      OPERATION(fresh, any, 1, a.cumsum(d)),
      OPERATION(fresh, distinct, 1, a.sort({.dim = d}).values),
      OPERATION(fresh, any, 1, sampled_rows(a, k)),
      OPERATION(fresh, any, 1, avg_pool1d(a, {.kernel_size = 2, .stride = 1 + k % 2, .padding = k % 3 / 2})),
      OPERATION(fresh, any, 1, adaptive_avg_pool2d(a.unsqueeze(0), 1 + k % 3)),
      OPERATION(fresh, any, 1, interpolate(as_image(a), {.size = 1 + k % 5})[0][0].clone()),
      OPERATION(fresh, any, 1,
                interpolate(as_image(a), {.size = 3, .mode = InterpolateMode::bilinear, .align_corners = k % 2 == 0})),
      OPERATION(fresh, any, 2, cat({a, b}, d)),
      OPERATION(fresh, any, 2, stack({a, b, a}, d)),

      OPERATION(fresh, any, 2, matmul(a, b)),
      OPERATION(fresh, any, 2, matmul(a.select(0, 0), b) + matmul(a.select(0, -1), b)),
      OPERATION(fresh, any, 2, linear(a, b)),
      OPERATION(fresh, any, 2, linear(linear(a, b).tanh(), b)),
      OPERATION(fresh, any, 3, linear(a, b, c)),
      OPERATION(fresh, any, 2, conv1d(a.t(), taps(b), {}, {.padding = 1})),
      OPERATION(fresh, any, 2, conv_transpose1d(a, b.unsqueeze(-1))),
      OPERATION(fresh, any, 1, batch_norm(a, {}, {}, {}, {}, {.training = true, .eps = 0.1})),
      OPERATION(fresh, any, 2, batch_norm(a, {}, {}, b, b, {.training = true, .eps = 0.1})),
      OPERATION(fresh, any, 2, gru_cell(a.sin(), a, cat({b, b, -b}), cat({b, -b, b}))),
      OPERATION(fresh, any, 2, side_by_side(lstm_cell(a.sin(), a, a, cat({b, b, -b, b}), cat({b, -b, b, b})))),
      OPERATION(fresh, any, 1, layer_norm(a, a.size(-1), {}, {}, 0.1)),
      OPERATION(fresh, any, 3, layer_norm(a, b.sizes(), b, c, 0.1)),
      OPERATION(fresh, any, 3, scaled_dot_product_attention(a, b, c, {.is_causal = k % 2 == 0})),
      OPERATION(fresh, any, 2, scaled_dot_product_attention(a, a, a, {.attn_mask = b})),
      OPERATION(fresh, any, 2, apply<ProductAndGrowth>({a, b})),
      OPERATION(fresh, any, 2, checkpoint([](const Tensors& in) { return Tensors{noisy_product(in)}; }, {a, b})),
      OPERATION(fresh, any, 2, offloaded_product({a, b})),

      OPERATION(view, any, 1, a.transpose(d, -1)),
      OPERATION(view, any, 1, a.reshape(-1)),
      OPERATION(view, any, 1, a.view_as(a)),
      OPERATION(view, any, 1, a.unsqueeze(0)),
      OPERATION(view, any, 1, a.squeeze()),
      OPERATION(view, any, 1, a.unsqueeze(d).expand(resized(a.unsqueeze(d).sizes(), d, 2))),
      OPERATION(view, any, 1, a.select(d, k % std::max<std::int64_t>(n, 1))),
      OPERATION(view, any, 1, a.slice(d, k % 2, n, 1 + k % 3)),
      OPERATION(view, any, 1, a.chunk(2, d)),
      OPERATION(view, any, 1, a.narrow(d, 0, 2).unbind(d)),
      OPERATION(view, any, 1, apply<PassThrough>({a})),

      OPERATION(write, any, 2, a.add_(take(b))),
      OPERATION(write, any, 2, a.mul_(take(b))),
      OPERATION(write, nonzero, 2, a.div_(take(b))),
      OPERATION(write, any, 2, a.copy_(b)),
      OPERATION(write, any, 2, a.select_scatter_(b, d, k % std::max<std::int64_t>(n, 1))),
      OPERATION(write, any, 2, a.slice_scatter_(b.slice(d, 0, n / 2), d, 1, n, 2)),
      OPERATION(write, any, 2, a.scatter_(d, indices(b.sizes(), n, k), b)),
      OPERATION(write, any, 2, a.index_copy_(d, indices(b.size(d), n, k), b)),
      OPERATION(write, any, 2, a.index_put_(indices(b.size(0), a.size(0), k), b)),
      OPERATION(write, nonzero, 2, a.index_put_(b > 0, a[b > 0].sin() + b.sum())),
      OPERATION(write, nonzero, 2, a.masked_fill_(b > 0, b.sum())),
      OPERATION(write, any, 1, a.fill_(0.5)),
      OPERATION(write, any, 1, a.mul_(-0.5)),
      OPERATION(write, any, 1, a.sub_(a.transpose(d, -1))),
      OPERATION(write, any, 1, a.square_()),
      OPERATION(write, any, 1, a.sin_()),
      OPERATION(write, any, 1, a.tanh_()),
      OPERATION(write, nonzero, 1, a.sign_()),
      OPERATION(write, nonzero, 1, a.relu_()),
  };
  return table;
}

Tensors Operation::operator()(Tensors operands, Choices choices) const {
  operands.resize(3);
  return function(std::move(operands[0]), std::move(operands[1]), std::move(operands[2]), choices);
}

Tensors Operation::purely(Tensors operands, Choices choices) const {
  if (effect == write) operands[0] = operands[0].clone();
  return (*this)(std::move(operands), choices);
}

bool Operation::is_smooth_at(const Tensors& operands) const {
  if (domain == any) return true;
  Tensors flat;
  for (const Tensor& operand : operands) flat.push_back(operand.flatten());
  Tensor margins = cat(flat);
  if (domain == nonzero) margins = margins.abs();
  if (domain == distinct) {
    const Tensor sorted = margins.topk(margins.numel()).values;
    margins = sorted.slice(0, 0, -1) - sorted.slice(0, 1, sorted.numel());
  }
  return (margins < (domain == positive ? 0.1 : 1e-3)).sum().item() == 0;
}

}  // namespace tally::test
