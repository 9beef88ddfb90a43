// Batch normalisation. Training has fused kernels for the forward and two derivatives; beyond those, and in eval mode,
// it is composed of plain operations.
#include <tuple>

#include "tally/engine/autograd/op.h"
#include "tally/engine/ops/ops.h"
#include "tally/engine/ops/random.h"
#include "tally/engine/tensor/checks.h"

namespace tally {
namespace detail {
namespace {

// What every training kernel reads. mean and inverse_std are functions of x, which the kernels' formulas allow for.
struct Normalisation {
  Tensor x, weight, mean, inverse_std;
  double eps;

  static constexpr int free_slot = 4;
  void save(Op& op) const {
    int slot = 0;
    for (const Tensor* tensor : {&x, &weight, &mean, &inverse_std}) op.save(slot++, *tensor);
  }
  static Normalisation saved(const Backward& pass, double eps) {
    return {pass.saved(0), pass.saved(1), pass.saved(2), pass.saved(3), eps};
  }

  template <class Kernel, class Rest>
  void run(const char* name, Kernel kernel, const Rest& rest) const {
    const Tensor in = dense(name, x), scale = dense(name, weight);
    launch(name, x.device(), kernel,
           kernels::BatchNorm{x.dtype(), x.size(0), x.size(1), product(x.sizes(), 2), eps, address(in), address(scale),
                              address(mean), address(inverse_std)},
           rest);
  }
};

// One value for each channel, shaped to broadcast against x.
Tensor along_channels(const Tensor& values, const Tensor& x) {
  Dims sizes = values.sizes();
  while (sizes.size() < x.dim() - 1) sizes.push_back(1);
  return values.reshape(sizes);
}

// (dy, x, weight) -> (dx, dweight, dbias) in plain operations.
Tensors composed_backward(const Tensors& in, double eps) {
  const Tensor &dy = in[0], &x = in[1];
  Dims others = 0;
  for (int d = 2; d < x.dim(); ++d) others.push_back(d);
  const auto average = [&](const Tensor& values) { return values.mean(others, {.keepdim = true}); };
  const Tensor centred = x - average(x), inverse_std = 1 / (average(centred.square()) + eps).sqrt();
  const Tensor normal = centred * inverse_std;
  return {(dy - average(dy) - normal * average(dy * normal)) * inverse_std * along_channels(in[2], x),
          (dy * normal).sum(others), dy.sum(others)};
}

void fused_double_backward(Backward& pass, const Normalisation& norm, const Tensor& saved_dy) {
  const char* name = "batch_norm_double_backward";
  const auto take = [&](std::size_t output) { return dense(name, std::exchange(pass.grad(output), {})); };
  const auto wanted = [&](std::size_t i, const Tensor& like) {
    return pass.wants(i) ? allocate(name, like.sizes(), like) : Tensor();
  };
  Tensor g_dx = take(0);
  const Tensor dy = dense(name, saved_dy), g_dweight = take(1), g_dbias = take(2);
  const bool reuse = pass.wants(1) && g_dx.defined() && is_reusable(g_dx);
  Tensor g_dy = wanted(0, norm.x), g_x = reuse ? alias(g_dx) : wanted(1, norm.x), g_weight = wanted(2, norm.weight);
  norm.run(name, &Backend::batch_norm_double_backward,
           kernels::BatchNormDoubleBackward{address(dy), address(g_dx), address(g_dweight), address(g_dbias),
                                            address(g_dy), address(g_x), address(g_weight)});
  g_dx = Tensor();
  pass.give(0, std::move(g_dy));
  pass.give(1, std::move(g_x));
  pass.give(2, std::move(g_weight));
}

// (dx, dweight, dbias), as an operation that can itself be differentiated.
std::array<Tensor, 3> fused_backward(const Normalisation& norm, const Tensor& dy, bool wants_dx) {
  Op op("batch_norm_backward", {&dy, &norm.x, &norm.weight});
  norm.save(op);
  op.save(Normalisation::free_slot, dy);
  const auto per_channel = [&] { return allocate(op.name(), norm.mean.sizes(), dy); };
  std::array<Tensor, 3> out = {wants_dx ? allocate(op.name(), dy.sizes(), dy) : Tensor(), per_channel(), per_channel()};
  const Tensor gradient = dense(op.name(), dy);
  norm.run(op.name(), &Backend::batch_norm_backward,
           kernels::BatchNormBackward{address(gradient), address(out[0]), address(out[1]), address(out[2])});
  op.finish_all(out, [eps = norm.eps](Backward& pass) {
    const Normalisation saved = Normalisation::saved(pass, eps);
    const Tensor saved_dy = pass.saved(Normalisation::free_slot);
    if (!is_grad_enabled()) return fused_double_backward(pass, saved, saved_dy);
    pass.differentiate([eps](const Tensors& in) { return composed_backward(in, eps); },
                       {saved_dy, saved.x, saved.weight});
  });
  return out;
}

Tensor normalise_by_batch(const Tensor& x, const Tensor& running_mean, const Tensor& running_var, const Tensor& weight,
                          const Tensor& bias, const BatchNormOptions& options) {
  Op op("batch_norm", {&x, &weight, &bias});
  const char* name = op.name();
  const Normalisation norm = {x, weight, allocate(name, x.size(1), x), allocate(name, x.size(1), x), options.eps};
  Tensor y = allocate(name, x.sizes(), x);
  {
    const NoGrad no_grad;
    Op update(name, {});
    const Tensor shift = dense(name, bias), mean = dense(name, running_mean), var = dense(name, running_var);
    if (mean.defined()) {
      update.check_writable(running_mean);
      update.check_writable(running_var);
    }
    norm.run(name, &Backend::batch_norm,
             kernels::BatchNormForward{address(shift), address(mean), address(var), options.momentum, address(y)});
    for (const auto& [running, updated] : {std::tie(running_mean, mean), std::tie(running_var, var)}) {
      if (!running.is_same(updated)) copy_elements(name, running, updated);
      if (running.defined()) update.wrote(running);
    }
  }
  norm.save(op);
  return op.finish(std::move(y), [eps = options.eps](Backward& pass) {
    auto grads = fused_backward(Normalisation::saved(pass, eps), pass.take_grad(), pass.wants(0));
    for (std::size_t i = 0; i < grads.size(); ++i) pass.give(i, std::move(grads[i]));
  });
}

}  // namespace
}  // namespace detail

Tensor batch_norm(const Tensor& input, const Tensor& running_mean, const Tensor& running_var, const Tensor& weight,
                  const Tensor& bias, const BatchNormOptions& options) {
  using detail::fail;
  const char* name = "batch_norm";
  detail::check_alike(name, input, {&running_mean, &running_var, &weight, &bias});
  if (input.dim() < 2) fail(name, "expected an input of shape [batch, channels, ...], got {}", input.sizes());
  const std::int64_t channels = input.size(1);
  detail::check_sizes(name, "running_mean", running_mean, channels);
  detail::check_sizes(name, "running_var", running_var, channels);
  detail::check_sizes(name, "a weight", weight, channels);
  detail::check_sizes(name, "a bias", bias, channels);
  if (!(options.eps >= 0)) fail(name, "expected eps of 0 or more, got {}", options.eps);
  if (running_mean.defined() != running_var.defined() || !(options.training || running_mean.defined())) {
    fail(name, "expected both running statistics{}, got {}", options.training ? " or neither" : " in eval mode",
         running_mean.defined() || running_var.defined() ? "one" : "neither");
  }
  const Tensor scale = weight.defined() ? weight : ones(channels, input.options());
  const Tensor shift = bias.defined() ? bias : zeros(channels, input.options());

  if (!options.training) {
    const auto broadcast = [&](const Tensor& values) { return detail::along_channels(values, input); };
    return (input - broadcast(running_mean)) * broadcast(scale / (running_var + options.eps).sqrt()) + broadcast(shift);
  }
  if (input.numel() <= channels) {
    fail(name, "expected more than one value for each channel in training, got shape {}", input.sizes());
  }
  if (detail::is_replaying()) return detail::normalise_by_batch(input, {}, {}, scale, shift, options);  // counted once
  return detail::normalise_by_batch(input, running_mean, running_var, scale, shift, options);
}

}  // namespace tally
