// Single kernels, on shapes that the workloads do not have. A case's name holds its sizes, from which
// peer_kernels.py builds the same case in PyTorch.
#include <benchmark/benchmark.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <tally/engine/memory/runtime.h>
#include <tally/tally.h>

#include <functional>

#include "operations.h"

namespace {

using namespace tally;
using Call = std::function<void()>;

void add(const char* family, const Dims& sizes, Call (*prepare)(const Dims&)) {
  const auto run = [=](benchmark::State& state) {
    const Call call = prepare(sizes);
    call();
    while (state.KeepRunning()) call();
  };
  const std::string name = fmt::format("{}/{}", family, fmt::join(sizes, "/"));
  benchmark::RegisterBenchmark(name.c_str(), run)->UseRealTime()->Unit(benchmark::kMicrosecond);
}

enum class Part : std::uint8_t { forward, data, weight };

// Sizes are {batch, input channels, output channels, image side, kernel side, stride}.
template <Part Which>
Call convolution(const Dims& s) {
  const Tensor x = randn({s[0], s[1], s[3], s[3]}, {.requires_grad = Which == Part::data});
  const Tensor w = randn({s[2], s[1], s[4], s[4]}, {.requires_grad = Which == Part::weight});
  const auto forward = [=] { return conv2d(x, w, {}, {.stride = s[5], .padding = s[4] / 2}); };
  if (Which == Part::forward) return forward;
  const Tensor y = forward(), seed = randn(y.sizes());
  return [=] { grad({y}, {Which == Part::data ? x : w}, {.retain_graph = true, .grad_outputs = {seed}}); };
}

// Sizes are {length, batch, features, width}. Forward and backward.
Call gru(const Dims& s) {
  return [net = nn::GRU(s[2], s[3]), x = randn({s[0], s[1], s[2]})]() mutable {
    grad({net(x).output.sum()}, net.parameters());
  };
}

// Sizes are {m, n, k}.
Call product(const Dims& s) {
  return [a = randn({s[0], s[2]}), b = randn({s[2], s[1]})] { matmul(a, b); };
}

Call exponential(const Dims& s) {
  return [x = randn(s)] { x.exp(); };
}

Call row_sums(const Dims& s) {
  return [x = randn(s)] { x.sum(-1); };
}

Call row_softmax(const Dims& s) {
  return [x = randn(s)] { x.softmax(-1); };
}

// Bytes from the allocator's cache, and back.
Call allocate_and_free(const Dims& s) {
  return
      [&allocator = detail::runtime({}).allocator, bytes = s[0]] { allocator.free(allocator.allocate(bytes, true)); };
}

}  // namespace

int main(int argc, char** argv) {
  bench::add_operations();
  // Every distinct convolution of ResNet-18 on 224 x 224 images.
  for (const Dims& sizes : {Dims{8, 3, 64, 224, 7, 2},
                            {8, 64, 64, 56, 3, 1},
                            {8, 64, 128, 56, 3, 2},
                            {8, 64, 128, 56, 1, 2},
                            {8, 128, 128, 28, 3, 1},
                            {8, 128, 256, 28, 3, 2},
                            {8, 128, 256, 28, 1, 2},
                            {8, 256, 256, 14, 3, 1},
                            {8, 256, 512, 14, 3, 2},
                            {8, 256, 512, 14, 1, 2},
                            {8, 512, 512, 7, 3, 1}}) {
    add("conv_forward", sizes, convolution<Part::forward>);
    add("conv_data", sizes, convolution<Part::data>);
    add("conv_weight", sizes, convolution<Part::weight>);
  }
  add("gru", {32, 64, 256, 256}, gru);
  for (const Dims& sizes : {Dims{256, 256, 256}, {1024, 1024, 1024}, {2048, 2048, 2048}}) add("matmul", sizes, product);
  add("exp", {256, 1024}, exponential);
  add("sum", {16384, 16}, row_sums);
  add("sum", {256, 1024}, row_sums);
  add("softmax", {256, 1024}, row_softmax);
  add("allocator", 512, allocate_and_free);
  add("allocator", 4 << 20, allocate_and_free);

  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 2;
  benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
}
