// All that the engine asks of a device. A back end knows no Tensor, no graph and no allocator.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <stdexcept>

#include "tally/kernels/arguments.h"

namespace tally::kernels {

// A fault that only a kernel can see, worded "expected ..., got ...". The engine adds the operation's name.
struct Failure : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// What back ends hold of their libraries' objects, which they keep up to date for the ledger.
struct LibraryCounts {
  std::atomic<std::int64_t> handles = 0, descriptors = 0, plans = 0;
  std::atomic<std::int64_t> heap_bytes = 0;  // of the host, in the libraries' caches
  // Runs a call outside a growth check's record of the heap, and returns what it took. Null until the first check.
  std::atomic<std::int64_t (*)(const std::function<void()>&)> book = nullptr;
};

// A device's memory in bytes, as its driver sees it.
struct MemoryInfo {
  std::size_t free = 0, total = 0;
};

// A source of raw memory, under the caching allocator.
class Driver {
 public:
  virtual ~Driver() = default;
  virtual void* allocate(std::size_t bytes) = 0;  // null when there is no more
  virtual void free(void* data, std::size_t bytes) noexcept = 0;
};

// Workspace from the engine's allocator, so that it is tallied: aligned to 64 bytes, and held until the kernel returns.
// Only the thread that called the kernel may ask for it.
class Scratch {
 public:
  virtual void* try_take(std::size_t bytes) = 0;  // null if it does not fit, so that a cheaper algorithm can be tried
  virtual void* take(std::size_t bytes) = 0;      // throws the engine's out-of-memory error instead
  virtual void give_back(void* data) = 0;         // early, before another attempt

 protected:
  ~Scratch() = default;
};

// One device's kernels, which any thread may call. Only `download` and `synchronize` need wait for earlier ones.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual void upload(void* device, const void* host, std::size_t bytes) = 0;
  virtual void download(void* host, const void* device, std::size_t bytes) = 0;
  // From another device of the same type.
  virtual void copy_from(void* device, Backend& /*peer*/, const void* source, std::size_t bytes) {
    upload(device, source, bytes);
  }
  virtual void synchronize() {}
  virtual MemoryInfo memory_info() { return {}; }

  virtual void map(Scratch&, const Map&) = 0;
  virtual void convert(Scratch&, const Convert&) = 0;
  virtual void random(Scratch&, const Random&) = 0;
  virtual void sum(Scratch&, const Sum&) = 0;
  virtual void scan(Scratch&, const Scan&) = 0;
  virtual void softmax(Scratch&, const Softmax&) = 0;
  virtual void softmax_backward(Scratch&, const SoftmaxBackward&) = 0;
  virtual void top_k(Scratch&, const TopK&) = 0;
  virtual void gather(Scratch&, const Indexed&) = 0;
  virtual void scatter_add(Scratch&, const Indexed&) = 0;
  // The same into zeros, so `out` need not be initialised. A back end may do both in one pass over memory.
  virtual void scatter(Scratch& scratch, const Indexed& x) {
    const Index size = x.axis.outer * x.axis.length * x.axis.inner, stride = 1;
    map(scratch, {Formula::identity, x.dtype, 1, &size, x.out, &stride, {}});
    scatter_add(scratch, x);
  }
  // If it throws, it has written nothing.
  virtual void put(Scratch&, const Indexed&) = 0;
  virtual void matmul(Scratch&, const Matmul&) = 0;
  virtual void max_pool(Scratch&, const MaxPool&) = 0;

  // Each writes all of its first array. A bias, one value for each channel of that array, may be null.
  virtual void conv_forward(Scratch&, const Convolution&, void* y, const void* x, const void* w, const void* bias) = 0;
  virtual void conv_data(Scratch&, const Convolution&, void* x, const void* y, const void* w, const void* bias) = 0;
  virtual void conv_weight(Scratch&, const Convolution&, void* w, const void* x, const void* y) = 0;

  virtual void batch_norm(Scratch&, const BatchNorm&, const BatchNormForward&) = 0;
  virtual void batch_norm_backward(Scratch&, const BatchNorm&, const BatchNormBackward&) = 0;
  virtual void batch_norm_double_backward(Scratch&, const BatchNorm&, const BatchNormDoubleBackward&) = 0;
  virtual void layer_norm(Scratch&, const LayerNorm&, void* y, const void* bias) = 0;
  virtual void layer_norm_backward(Scratch&, const LayerNorm&, const LayerNormBackward&) = 0;

  virtual void gru_cell(Scratch&, const GruCell&, void* next) = 0;
  virtual void gru_cell_backward(Scratch&, const GruCell&, const void* d_next, const GruCellGradients&) = 0;
  virtual void lstm_cell(Scratch&, const LstmCell&) = 0;

  virtual void sgd_step(Scratch&, const SgdStep&) = 0;
  virtual void adam_step(Scratch&, const AdamStep&) = 0;
};

}  // namespace tally::kernels
