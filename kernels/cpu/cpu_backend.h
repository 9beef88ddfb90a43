// The CPU's Backend. Each family of kernels is defined in a file of its own.
#pragma once

#include "tally/kernels/cpu/cpu.h"
#include "tally/kernels/scalar.h"

namespace tally::kernels::cpu {

class CpuBackend final : public Backend {
 public:
  void upload(void* device, const void* host, std::size_t bytes) override;
  void download(void* host, const void* device, std::size_t bytes) override;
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
  void scatter(Scratch&, const Indexed&) override;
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
};

}  // namespace tally::kernels::cpu
