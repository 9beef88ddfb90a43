#include "cuda/emulated_gpu.h"

#include <cstring>
#include <mutex>

#include "kernels/harness.h"
#include "tally/engine/core/ledger.h"
#include "tally/engine/core/library_counts.h"
#include "tally/engine/core/unrecorded.h"
#include "tally/engine/memory/cuda_loader.h"
#include "tally/engine/memory/runtime.h"
#include "tally/kernels/cuda/cuda_backend.h"

namespace tally::kernels::cuda {
namespace {

std::recursive_mutex all_streams;
constexpr std::align_val_t device_alignment{256};

// What the libraries' manuals ask of their callers.
void demand(bool condition, const char* what) {
  if (!condition) throw std::logic_error(std::string("the libraries demand ") + what);
}

template <class T>
void column_major_product(const Gemm& g, const T* bias) {
  const auto element = [](const Gemm::Factor& x, Index item, Index row, Index column) {
    const Index at = x.transposed ? column + row * x.leading : row + column * x.leading;
    return static_cast<const T*>(x.data)[item * x.batch_stride + at];
  };
  for (Index at = 0; at < g.batch * g.m * g.n; ++at) {
    const Index item = at / g.m / g.n, row = at % g.m, column = at / g.m % g.n;
    T& c = static_cast<T*>(g.c)[at];
    double total = bias ? bias[row] : g.accumulate ? c : 0;
    for (Index s = 0; s < g.k; ++s) total += element(g.a, item, row, s) * element(g.b, item, s, column);
    c = T(total);
  }
}

struct ConvOutput {
  void* data;
  Index count;
};

ConvOutput output_of(const ConvProblem& p, const ConvArrays& a) {
  const Convolution& c = p.shape;
  using testing::volume_of;
  if (p.pass == ConvProblem::forward) return {a.y, c.batch * c.out_channels * volume_of(c.window.output)};
  if (p.pass == ConvProblem::data) return {a.x, c.batch * c.in_channels * volume_of(c.window.input)};
  return {a.w, c.out_channels * c.in_channels / c.groups * volume_of(c.window.kernel)};
}

template <class T>
void convolve_on_cpu(const ConvProblem& p, const ConvArrays& a, double error) {
  const ConvOutput output = output_of(p, a);
  std::vector<T> made(output.count);
  testing::CountingScratch scratch;
  if (p.pass == ConvProblem::forward) cpu::backend().conv_forward(scratch, p.shape, made.data(), a.x, a.w, nullptr);
  if (p.pass == ConvProblem::data) cpu::backend().conv_data(scratch, p.shape, made.data(), a.y, a.w, nullptr);
  if (p.pass == ConvProblem::weight) cpu::backend().conv_weight(scratch, p.shape, made.data(), a.x, a.y);
  const T off = T(error) * std::abs(std::ranges::max(made, {}, [](T value) { return std::abs(value); }));
  for (Index i = 0; std::is_same_v<T, float> && i < output.count; ++i) made[i] += off * T(i % 3 - 1);
  T* out = static_cast<T*>(output.data);
  for (Index i = 0; i < output.count; ++i) out[i] = a.accumulate ? out[i] + made[i] : made[i];
}

}  // namespace

EmulatedGpu& EmulatedGpu::at(int number) {
  static EmulatedGpu* gpus[4] = {};
  EmulatedGpu*& gpu = gpus[number];
  if (!gpu) {
    gpu = new EmulatedGpu;
    if (number == with_few_shapes) gpu->traits.limits.shapes = 4;
    auto* backend = new CudaBackend(*gpu, tally::detail::cuda_settings(), tally::detail::library_counts());
    tally::detail::install_runtime({DeviceType::cuda, 60 + number}, backend->driver(), *backend);
  }
  return *gpu;
}

Device EmulatedGpu::device(int number) {
  at(number);
  return {DeviceType::cuda, 60 + number};
}

void EmulatedGpu::enqueue(std::function<void()> work) {
  const std::lock_guard guard(all_streams);
  if (!traits.computes) return;
  if (!traits.queues) return work();
  queue_.push_back(std::move(work));
  ++queued_;
}

void EmulatedGpu::run_until(Index place) {
  const std::lock_guard guard(all_streams);
  for (; done_ < place; ++done_) {
    queue_.front()();
    queue_.pop_front();
  }
}

void EmulatedGpu::follow(Gpu& peer) {
  const std::lock_guard guard(all_streams);
  auto& leader = static_cast<EmulatedGpu&>(peer);
  enqueue([&leader, place = leader.queued_] { leader.run_until(place); });
}

void EmulatedGpu::mark(int slot) {
  const std::lock_guard guard(all_streams);
  marks_[slot] = queued_;
}

void EmulatedGpu::synchronize() {
  const std::lock_guard guard(all_streams);
  ++record.waits;
  run_until(queued_);
}

// Blocks run last to first, since a kernel may assume no order.
void EmulatedGpu::launch(Kernel kernel, const void* body, std::size_t bytes, Index blocks, Index threads, Index count) {
  const std::lock_guard guard(all_streams);
  ++record.launches;
  record.threads += threads;
  record.blocks += blocks;
  const auto* first = static_cast<const char*>(body);
  enqueue([=, copy = std::vector<char>(first, first + bytes)] {
    for (Index block = blocks - 1; block >= 0; --block) kernel(copy.data(), blocks, block, count);
  });
}

// New memory holds NaN, so that a read before a write shows. It is no part of the host's heap.
void* EmulatedGpu::allocate(std::size_t bytes) {
  if (traits.broken) throw Failure("expected cudaMalloc to succeed, got a broken driver");
  if (used_ + bytes > traits.capacity) return nullptr;
  used_ += bytes;
  const tally::detail::Unrecorded on_the_device;
  return std::memset(::operator new(bytes, device_alignment), 0xFF, bytes);
}

void EmulatedGpu::free(void* data, std::size_t bytes) noexcept {
  const std::lock_guard guard(all_streams);
  run_until(queued_);
  used_ -= bytes;
  const tally::detail::Unrecorded on_the_device;
  ::operator delete(data, device_alignment);
}

void EmulatedGpu::copy_in(void* device, const void* pinned, std::size_t bytes) {
  enqueue([=] { std::memcpy(device, pinned, bytes); });
}

void EmulatedGpu::spoil(Memory memory) {
  if (memory.bytes > 0) enqueue([=] { std::memset(memory.data, 0xFF, memory.bytes); });
}

void EmulatedGpu::gemm(const Gemm& g, Memory workspace) { multiply(g, nullptr, workspace); }

bool EmulatedGpu::gemm_with_bias(const Gemm& g, const void* bias, Memory workspace) {
  demand(g.batch == 1 && !g.accumulate, "one product, which replaces c");
  demand(alignment_of({g.a.data, g.b.data, g.c, bias}) >= library_alignment, "the alignment that they were told of");
  if (traits.folds_bias) multiply(g, bias, workspace);
  return traits.folds_bias;
}

void EmulatedGpu::multiply(const Gemm& g, const void* bias, Memory workspace) {
  demand(g.a.leading >= (g.a.transposed ? g.k : g.m), "an lda that spans a column");
  demand(g.b.leading >= (g.b.transposed ? g.n : g.k), "an ldb that spans a column");
  demand(reinterpret_cast<std::uintptr_t>(workspace.data) % 256 == 0, "workspace aligned to 256 bytes");
  if (traits.on_product) traits.on_product(g);
  ++record.products;
  record.gemm_workspace = workspace.bytes;
  record.tf32 = g.tf32;
  spoil(workspace);
  enqueue([=] { dispatch_real(g.dtype, [&]<class T>(T) { column_major_product(g, static_cast<const T*>(bias)); }); });
}

std::vector<Algorithm> EmulatedGpu::rank(const ConvProblem&) {
  ++record.rankings;
  return traits.algorithms;
}

// The heuristic turns out to have had it backwards.
std::vector<int> EmulatedGpu::measure(const ConvProblem& problem, const ConvArrays& arrays, Memory workspace) {
  ++record.measurements;
  const ConvOutput output = output_of(problem, arrays);
  spoil({output.data, output.count * element_size(problem.shape.dtype)});
  if (!traits.can_measure) throw Failure("expected the benchmark to succeed, got a refusal");
  std::vector<int> ids;
  for (const Algorithm& algorithm : traits.algorithms) {
    if (algorithm.workspace <= workspace.bytes) ids.insert(ids.begin(), algorithm.id);
  }
  return ids;
}

void EmulatedGpu::convolve(const ConvProblem& problem, const ConvArrays& arrays, int algorithm, Memory workspace) {
  for (const auto pass : {ConvProblem::forward, ConvProblem::data, ConvProblem::weight}) {
    demand(output_of({pass, problem.shape, false}, arrays).count <= traits.limits.library_elements, "a smaller tensor");
  }
  for (const Algorithm& known : traits.algorithms) {
    demand(known.id != algorithm || known.workspace <= workspace.bytes, "the algorithm's workspace");
  }
  if (algorithm == traits.refused_algorithm || (algorithm == traits.aligned_algorithm && !arrays.aligned())) {
    throw Failure("expected the convolution to succeed, got a refusal");
  }
  if (traits.on_convolution) traits.on_convolution(problem);
  record.algorithms_run.push_back(algorithm);
  record.tf32 = problem.tf32;
  spoil(workspace);
  enqueue([=, error = traits.convolution_error] {
    dispatch_real(problem.shape.dtype, [&]<class T>(T) { convolve_on_cpu<T>(problem, arrays, error); });
  });
}

bool EmulatedGpu::batch_norm(const BatchNorm& n, const BatchNormForward& f) {
  demand(n.batch * n.channels * n.plane <= traits.limits.library_elements, "a smaller tensor");
  if (!traits.has_batch_norm) return false;
  ++record.norms;
  if (traits.on_batch_norm) traits.on_batch_norm(n);
  enqueue([=] {
    testing::CountingScratch scratch;
    cpu::backend().batch_norm(scratch, n, f);
  });
  return true;
}

bool EmulatedGpu::batch_norm_backward(const BatchNorm& n, const BatchNormBackward& b) {
  demand(b.dx != nullptr, "a dx");
  if (!traits.has_batch_norm) return false;
  ++record.norms;
  enqueue([=] {
    testing::CountingScratch scratch;
    cpu::backend().batch_norm_backward(scratch, n, b);
  });
  return true;
}

}  // namespace tally::kernels::cuda
