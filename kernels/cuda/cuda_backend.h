// The Backend of one GPU. Our own kernels are in the .cuh files, and what leads up to a library call in the .cpp files.
#pragma once

#include <list>
#include <mutex>
#include <vector>

#include "tally/kernels/cuda/gpu.h"
#include "tally/kernels/cuda/known_shapes.h"
#include "tally/kernels/cuda/module.h"
#include "tally/kernels/cuda/stream.h"
#include "tally/kernels/scalar.h"

namespace tally::kernels::cuda {

// Where a kernel, which cannot throw, leaves word of an index out of range.
struct Fault {
  Index raised, index, length;
};

class CudaBackend final : public Backend {
 public:
  CudaBackend(Gpu& gpu, const Settings& settings, LibraryCounts& counts);

  Driver& driver() { return stream_; }

  void upload(void* device, const void* host, std::size_t bytes) override;
  void download(void* host, const void* device, std::size_t bytes) override;
  void copy_from(void* device, Backend& peer, const void* source, std::size_t bytes) override;
  void synchronize() override;
  MemoryInfo memory_info() override { return stream_.flushed().memory_info(); }

  void map(Scratch&, const Map&) override;
  void convert(Scratch&, const Convert&) override;
  void random(Scratch&, const Random&) override;
  void sum(Scratch&, const Sum&) override;
  void scan(Scratch&, const Scan&) override;
  void softmax(Scratch&, const Softmax&) override;
  void softmax_backward(Scratch&, const SoftmaxBackward&) override;
  void top_k(Scratch&, const TopK&) override;
  void gather(Scratch&, const Indexed&) override;
  void scatter_add(Scratch&, const Indexed&) override;
  void put(Scratch&, const Indexed&) override;
  void matmul(Scratch&, const Matmul&) override;
  void max_pool(Scratch&, const MaxPool&) override;
  void conv_forward(Scratch&, const Convolution&, void* y, const void* x, const void* w, const void* bias) override;
  void conv_data(Scratch&, const Convolution&, void* x, const void* y, const void* w, const void* bias) override;
  void conv_weight(Scratch&, const Convolution&, void* w, const void* x, const void* y) override;
  void batch_norm(Scratch&, const BatchNorm&, const BatchNormForward&) override;
  void batch_norm_backward(Scratch&, const BatchNorm&, const BatchNormBackward&) override;
  void batch_norm_double_backward(Scratch&, const BatchNorm&, const BatchNormDoubleBackward&) override;
  void layer_norm(Scratch&, const LayerNorm&, void* y, const void* bias) override;
  void layer_norm_backward(Scratch&, const LayerNorm&, const LayerNormBackward&) override;
  void gru_cell(Scratch&, const GruCell&, void* next) override;
  void gru_cell_backward(Scratch&, const GruCell&, const void* d_next, const GruCellGradients&) override;
  void lstm_cell(Scratch&, const LstmCell&) override;
  void sgd_step(Scratch&, const SgdStep&) override;
  void adam_step(Scratch&, const AdamStep&) override;

 private:
  struct Plan {
    ConvProblem problem;
    bool aligned, measured;
    std::vector<Algorithm> algorithms;  // in the order to try them
  };

  // out[outer, length, inner] = bias[length], plus the old `out` if `add`.
  void broadcast_bias(Scratch&, DType, const Axis&, void* out, const void* bias, bool add);
  void convolve(Scratch&, ConvProblem::Pass, const Convolution&, const void* x, const void* w, const void* y);
  Plan& plan_for(Scratch&, const ConvProblem&, const ConvArrays&);
  // Whether `call` was made, and cuDNN did the work.
  template <class Call>
  bool norm_by_cudnn(const BatchNorm&, bool backward, Call call);

  Stream stream_;
  const Settings& settings_;
  LibraryCounts& counts_;
  Fault& fault_;

  std::mutex upload_lock_;
  char* staging_;  // two buffers: one is filled while the GPU empties the other
  int filling_ = 0;
  std::size_t filled_ = 0;

  std::mutex library_lock_;
  std::list<Plan> plans_;  // the most recently used first
  KnownShapes cublas_shapes_, cudnn_shapes_;
};

}  // namespace tally::kernels::cuda
