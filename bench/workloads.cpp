#include "workloads.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <stdexcept>

#include "gpt2.h"
#include "models.h"
#include "resnet18.h"

namespace bench {
namespace {

using namespace tally;

bool is_full_size(const Setting& setting) { return setting.device.type() != DeviceType::cpu; }

// Training multiplies a layer's weights three times, or twice where its input needs no gradient.
double training_flops(double first_layer, double other_layers) { return 2 * (2 * first_layer + 3 * other_layers); }

template <class Net, class Optimizer>
std::function<double()> classify(Net net, Optimizer optimizer, const Dims& sizes, Device device) {
  const Tensor images = rand(sizes, {.device = device}), labels = randint(0, 10, sizes[0], {.device = device});
  return [=]() mutable {
    optimizer.zero_grad();
    const Tensor loss = cross_entropy(net(images), labels);
    loss.backward();
    optimizer.step();
    return loss.item();
  };
}

Job conv_backward(const Setting& setting) {
  nn::Sequential net = scenarios::cifar_net();
  net.to(setting.device);
  const std::int64_t batch = 4 * setting.batch_scale;
  return {classify(net, optim::SGD(net.parameters(), {.momentum = 0.9}), {batch, 3, 32, 32}, setting.device),
          batch * training_flops(128 * 28 * 28 * 75, 128 * 10 * 10 * 3200 + 3200 * 120 + 120 * 84 + 84 * 10)};
}

Job mnist(const Setting& setting) {
  scenarios::MnistNet net;
  net.to(setting.device);
  const std::int64_t batch = 128 * setting.batch_scale;
  return {classify(net, optim::Adam(net.parameters()), {batch, 1, 28, 28}, setting.device),
          batch * training_flops(32 * 28 * 28 * 9, 32 * (14 * 14 + 7 * 7) * 288 + 512 * 10)};
}

Job hidden_state(const Setting& setting) {
  constexpr std::int64_t words = 5000;
  const std::int64_t length = 20 * setting.batch_scale;
  scenarios::SkipThought net(words);
  net.to(setting.device);
  const Tensors sentences = randint(0, words, {3, length, 1}, {.device = setting.device}).unbind();
  const auto step = [net, sentences, optimizer = optim::SGD(net.parameters(), {.lr = 0.01 / setting.batch_scale}),
                     state = zeros({1, 1, 256}, {.device = setting.device})]() mutable {
    optimizer.zero_grad();
    const auto [loss, next] = net(sentences[0], {sentences[1], sentences[2]}, state.detach());
    state = next;
    loss.backward();
    optimizer.step();
    return loss.item();
  };
  // Each predicted word reads the output layer and a decoder's weights once in each direction.
  const double weights = words * 512 + 768 * (384 + 256), tokens = 2.0 * length;
  return {step, training_flops(0, tokens * (weights + length * 256 * 256)), 2 * tokens * weights * sizeof(float)};
}

Job transposed_conv(const Setting& setting) {
  scenarios::Upsampler net;
  net.to(setting.device);
  const std::int64_t side = is_full_size(setting) ? 256 : 64;
  const Tensor volume = rand({setting.batch_scale, 8, side / 4, side, side}, {.device = setting.device});
  // Every input element meets 64 taps for each output channel, and the second stage has eight times the elements.
  return {[=]() mutable { return net(volume).view(-1)[0].item(); }, 2.0 * volume.numel() * 64 * (8 + 8)};
}

Job batchnorm_double_backward(const Setting& setting) {
  nn::BatchNorm2d norm(100);
  norm.to(setting.device);
  const std::int64_t batch = is_full_size(setting) ? 100 : 25, side = is_full_size(setting) ? 100 : 50;
  const Tensor x = rand({batch * setting.batch_scale, 100, side, side}, {.device = setting.device}).requires_grad_();
  const auto step = [=]() mutable {
    const Tensor slope = grad({norm(x).relu().sum()}, {x}, {.create_graph = true})[0];
    const Tensor penalty = slope.square().sum();
    penalty.backward();
    return penalty.item();
  };
  // Arrays read or written by: norm 2, relu 2, sum 1, their derivatives 2 + 3, square 2, sum 1, its derivative 2,
  // the double backward 4, and adding to x.grad() 3.
  return {step, 0, 22.0 * x.numel() * sizeof(float)};
}

Job op_overhead(const Setting& setting) {
  return {[x = ones(1, {.device = setting.device, .requires_grad = true}), rounds = 500 * setting.batch_scale] {
    Tensor y = x;
    for (std::int64_t i = 0; i < rounds; ++i) y = y * x + x;
    y.backward();
    return y.item();
  }};
}

Job resnet18(const Setting& setting) {
  examples::ResNet18 net;
  net.to(setting.device);
  const std::int64_t batch = 8 * setting.batch_scale;
  // Each stage has four 3 x 3 convolutions of equal work. After the first, a stride halves one and adds a 1 x 1.
  const double convolution = 64.0 * 64 * 9 * 56 * 56, stages = convolution * (4 + 3 * (3.5 + 1.0 / 18));
  return {classify(net, optim::SGD(net.parameters(), {.momentum = 0.9}), {batch, 3, 224, 224}, setting.device),
          batch * training_flops(64.0 * 147 * 112 * 112, stages + 512 * 1000)};
}

// Those that each token is multiplied by.
double weights_of(const examples::Gpt2Options& o) { return 1.0 * o.width * (12 * o.width * o.layers + o.vocabulary); }

Job distilgpt2_training(const Setting& setting) {
  examples::Gpt2 net;
  net.to(setting.device);
  const Tensor words =
      randint(0, net.options.vocabulary, {2, 4 * setting.batch_scale, 128}, {.device = setting.device});
  const auto step = [net, words, optimizer = optim::AdamW(net.parameters(), {.lr = 1e-4})]() mutable {
    optimizer.zero_grad();
    const Tensor loss = cross_entropy(net(words[0]).flatten(0, 1), words[1].flatten());
    loss.backward();
    optimizer.step();
    return loss.item();
  };
  return {step, training_flops(0, words[0].numel() * weights_of(net.options))};
}

Job distilgpt2_token(const Setting& setting) {
  constexpr std::int64_t past = 128;
  examples::Gpt2 net;
  net.to(setting.device);
  net.eval();
  const Tensor word = zeros({setting.batch_scale, 1}, {.dtype = DType::i64, .device = setting.device});
  const auto step = [net, word, caches = net.make_caches(setting.batch_scale, past + 1)]() mutable {
    const NoGrad no_grad;
    for (examples::KeyValueCache& cache : caches) cache.length = past;
    return net(word, &caches).argmax(-1).sum().item();
  };
  return {step, 2 * setting.batch_scale * weights_of(net.options), weights_of(net.options) * sizeof(float)};
}

// The seconds that each of `count` calls took, least first. Slow calls stop early.
std::vector<double> sorted_seconds(int count, const std::function<void()>& call, int fewest = 3, double enough = 2) {
  std::vector<double> seconds;
  double total = 0;
  for (int i = 0; i < count && (i < fewest || total < enough); total += seconds[i++]) {
    const auto start = std::chrono::steady_clock::now();
    call();
    seconds.push_back(std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  std::sort(seconds.begin(), seconds.end());
  return seconds;
}

}  // namespace

std::span<const Workload> workloads() {
  static constexpr Workload all[] = {{"conv-backward", conv_backward},
                                     {"mnist", mnist},
                                     {"hidden-state", hidden_state},
                                     {"transposed-conv", transposed_conv},
                                     {"batchnorm-double-backward", batchnorm_double_backward},
                                     {"op-overhead", op_overhead},
                                     {"resnet18", resnet18},
                                     {"distilgpt2-training", distilgpt2_training},
                                     {"distilgpt2-token", distilgpt2_token}};
  return all;
}

Measurement measure(const Workload& workload, const Setting& setting, int steps,
                    const std::function<bool(const Measurement&)>& again) {
  manual_seed(0);
  empty_cache();
  reset_peak_memory_stats(setting.device);
  const Job job = workload.prepare(setting);
  const auto checked_step = [&] {
    if (!std::isfinite(job.step()) && setting.device.type() != DeviceType::meta) {
      throw std::runtime_error(std::string(workload.name) + " gave a result that is not finite");
    }
  };
  for (int i = 0; i < 3; ++i) checked_step();
  while (true) {
    const std::vector<double> seconds =
        again ? sorted_seconds(steps, checked_step, 1, 0.1) : sorted_seconds(steps, checked_step);
    const Measurement result = {1e3 * (seconds[(seconds.size() - 1) / 2] + seconds[seconds.size() / 2]) / 2,
                                memory_stats(setting.device).requested_bytes.peak, job.flops, job.bytes};
    if (!again || !again(result)) return result;
  }
}

Ceilings measure_ceilings(Device device) {
  const auto best_rate = [&](double amount, const std::function<void()>& call) {
    const auto call_and_wait = [&] {
      call();
      synchronize(device);
    };
    return amount / sorted_seconds(10, call_and_wait).front();
  };
  const bool on_cpu = device.type() == DeviceType::cpu;
  Ceilings ceilings = {};
  for (const std::int64_t side : on_cpu ? Dims{384, 768} : Dims{4096, 8192}) {
    const Tensor square = rand({side, side}, {.device = device});
    const double rate = best_rate(2.0 * side * side * side, [&] { matmul(square, square); });
    ceilings.flops_per_second = std::max(ceilings.flops_per_second, rate);
  }
  const Tensor array = zeros(on_cpu ? 1 << 25 : 1 << 28, {.device = device});
  ceilings.bytes_per_second = best_rate(2.0 * array.numel() * sizeof(float), [&] { array.neg_(); });
  return ceilings;
}

}  // namespace bench
