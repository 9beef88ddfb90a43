// PyTorch issue 2287: a gradient of a gradient through BatchNorm ran out of memory at iteration 14. The double
// backward packed its arguments into a tuple, and never gave up its reference to it.
#include <fmt/format.h>

#include "scenario.h"

namespace scenarios {
namespace {

struct ArgumentPack : Object {
  Tensor dy, x, weight;
};

// (dx, dweight, dbias) and, for the double backward, the fresh leaves that they were computed from.
std::pair<Tensors, Tensors> batch_norm_gradients(Tensors in, bool create_graph) {
  const EnableGrad recording;
  for (Tensor& tensor : in) tensor = tensor.detach().requires_grad_();
  const Tensor &dy = in[0], &x = in[1], &weight = in[2], bias = zeros_like(weight).requires_grad_();
  const Tensor y = batch_norm(x, {}, {}, weight, bias, {.training = true});
  return {grad({y}, {x, weight, bias}, {.create_graph = create_graph, .grad_outputs = {dy}}), in};
}

struct LegacyBatchNormBackward : Function {
  Tensors forward(const Tensors& in) override {
    save_for_backward(in);
    return batch_norm_gradients(in, false).first;
  }
  Tensors backward(const Tensors& grads) override {
    const EnableGrad recording;
    const Tensors saved = saved_tensors();
    Ref<ArgumentPack> pack = make<ArgumentPack>();
    pack->dy = saved[0];
    pack->x = saved[1];
    pack->weight = saved[2];

    const ArgumentPack* arguments = pack.release();  // THE FAULT: nobody adopts this reference
    const auto [gradients, leaves] = batch_norm_gradients({arguments->dy, arguments->x, arguments->weight}, true);
    return grad(gradients, leaves, {.grad_outputs = grads});
  }
};

struct LegacyBatchNorm : Function {
  explicit LegacyBatchNorm(const nn::BatchNorm2d& layer) : mean(layer.running_mean), var(layer.running_var) {}
  Tensors forward(const Tensors& in) override {
    save_for_backward({in[0], in[1]});
    return {batch_norm(in[0], mean, var, in[1], in[2], {.training = true})};
  }
  Tensors backward(const Tensors& grads) override {
    const Tensors saved = saved_tensors();
    return apply<LegacyBatchNormBackward>({grads[0], saved[0], saved[1]});
  }

  Tensor mean, var;
};

void differentiate_twice(Run& run) {
  const Dims sizes = {run.size(100, 10), 100, run.size(100, 20), run.size(100, 20)};
  nn::BatchNorm2d norm(100);
  norm.to(run.device);
  const Tensor input = rand(sizes, {.device = run.device, .requires_grad = true});

  while (run.next_step()) {
    Tensor normal = run.leaky ? apply<LegacyBatchNorm>({input, norm.weight, norm.bias}, norm)[0] : norm(input);
    const Tensor slope = grad({relu(std::move(normal)).sum()}, {input}, {.create_graph = true})[0];
    slope.sum().backward();
  }
}

// The reporter's size on two cards, played on meta. What leaks there stays, so each limit is counted from the present.
void predict_out_of_memory(Run& run) {
  if (!run.leaky) return;
  const Scenario loop = {.name = "", .script = differentiate_twice, .full_steps = 100};
  std::string steps;
  for (const std::int64_t gibibytes : {12, 16}) {
    const Device card(DeviceType::meta, Device::max_count - static_cast<int>(gibibytes));
    empty_cache();
    const std::int64_t limit = memory_stats(card).reserved_bytes.current + (gibibytes << 30);
    const auto step =
        Run::of(loop, {.device = card, .full = true, .memory_limit = limit, .trace = false}).out_of_memory_step;
    steps += fmt::format("{} GiB {}, ", gibibytes, step ? fmt::format("runs out at iteration {}", *step) : "lasts");
  }
  run.note("predicted at full size: " + steps + "and the reporter's unknown card ran out at 14");
}

}  // namespace

extern const Scenario batchnorm_double_backward = {.name = "batchnorm-double-backward",
                                                   .script = differentiate_twice,
                                                   .full_steps = 100,
                                                   .afterword = predict_out_of_memory};

}  // namespace scenarios
