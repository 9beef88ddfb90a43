// The built-in layers. Member names, defaults and initialisation follow PyTorch. Each starts as f32 on the CPU.
#pragma once

#include <concepts>
#include <cstdint>
#include <memory>

#include "tally/engine/ops/ops.h"
#include "tally/nn/functional.h"
#include "tally/nn/module.h"

namespace tally {
namespace detail {

enum class EmptyBraces : std::uint8_t {};

class Weighted : public nn::Layer {
 public:
  void visit(nn::Visitor& visitor) override;

  Tensor weight;
  Tensor bias;  // undefined if there is none
};

class Convolution : public Weighted {
 public:
  Tensor forward(Tensor input) override;

  ConvOptions options;

 protected:
  Convolution(int rank, bool transposed, std::int64_t in_channels, std::int64_t out_channels, const Dims& kernel_size,
              const ConvOptions& settings);

 private:
  int rank_;
  bool transposed_;
};

}  // namespace detail

namespace nn {

struct LinearOptions {
  bool bias = true;
};

class Linear : public detail::Weighted {
 public:
  Linear(std::int64_t in_features, std::int64_t out_features, const LinearOptions& options = {});
  Tensor forward(Tensor input) override { return linear(input, weight, bias); }
};

class Embedding : public Layer {
 public:
  Embedding(std::int64_t num_embeddings, std::int64_t embedding_dim);
  Tensor forward(Tensor indices) override { return embedding(indices, weight); }
  void visit(Visitor& visitor) override { visitor.parameter("weight", weight); }

  Tensor weight;
};

template <int Rank, bool Transposed>
class ConvNd : public detail::Convolution {
 public:
  ConvNd(std::int64_t in_channels, std::int64_t out_channels, const Dims& kernel_size, const ConvOptions& settings = {})
      : Convolution(Rank, Transposed, in_channels, out_channels, kernel_size, settings) {}
};
using Conv1d = ConvNd<1, false>;
using Conv2d = ConvNd<2, false>;
using Conv3d = ConvNd<3, false>;
using ConvTranspose1d = ConvNd<1, true>;
using ConvTranspose2d = ConvNd<2, true>;
using ConvTranspose3d = ConvNd<3, true>;

struct BatchNormLayerOptions {
  double eps = 1e-5;
  double momentum = 0.1;
  bool affine = true;
  bool track_running_stats = true;
};

template <int Rank>
class BatchNormNd : public detail::Weighted {
 public:
  explicit BatchNormNd(std::int64_t num_features, const BatchNormLayerOptions& settings = {});
  Tensor forward(Tensor input) override;
  void visit(Visitor& visitor) override;

  BatchNormLayerOptions options;
  Tensor running_mean, running_var, num_batches_tracked;
};
using BatchNorm1d = BatchNormNd<1>;
using BatchNorm2d = BatchNormNd<2>;
using BatchNorm3d = BatchNormNd<3>;

struct LayerNormOptions {
  double eps = 1e-5;
  bool elementwise_affine = true;
  bool bias = true;
};

// Normalises over the last dimensions, whose sizes are `shape`.
class LayerNorm : public detail::Weighted {
 public:
  explicit LayerNorm(const Dims& shape, const LayerNormOptions& settings = {});
  explicit LayerNorm(std::initializer_list<std::int64_t> shape) : LayerNorm(Dims(shape)) {}
  Tensor forward(Tensor input) override { return layer_norm(input, normalized_shape, weight, bias, options.eps); }

  Dims normalized_shape;
  LayerNormOptions options;
};

class Dropout : public Layer {
 public:
  explicit Dropout(double probability = 0.5);
  Tensor forward(Tensor input) override { return dropout(std::move(input), p, is_training()); }

  double p;
};

// GCC 12 also reads Pool({.kernel_size = 2}) as a copy of Pool{2}, and finds it ambiguous. A template loses such a tie,
// so copying and moving are templates, and the deleted constructor keeps the compiler from adding its own.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define TALLY_COPY_AS_LAST_RESORT(Pool)                                                       \
  Pool(const volatile Pool&) = delete;                                                        \
  template <class = void>                                                                     \
  Pool(const Pool& other) : Layer(other), options(other.options) {}                           \
  template <class = void>                                                                     \
  Pool(Pool&& other) noexcept : Layer(static_cast<Layer&&>(other)), options(other.options) {} \
  Pool& operator=(const Pool&) = default;                                                     \
  Pool& operator=(Pool&&) noexcept = default;
// NOLINTEND(bugprone-macro-parentheses)

template <int Rank>
class MaxPoolNd : public Layer {
 public:
  explicit MaxPoolNd(const PoolOptions& settings) : options(settings) {}
  explicit MaxPoolNd(std::int64_t kernel_size) : options{.kernel_size = kernel_size} {}
  template <class = void>  // loses the same tie, for ({.kernel_size = {2, 3}})
  explicit MaxPoolNd(std::initializer_list<std::int64_t> kernel_size) : options{.kernel_size = kernel_size} {}
  TALLY_COPY_AS_LAST_RESORT(MaxPoolNd)
  Tensor forward(Tensor input) override {
    return Rank == 1 ? max_pool1d(input, options) : Rank == 2 ? max_pool2d(input, options) : max_pool3d(input, options);
  }

  PoolOptions options;
};
using MaxPool1d = MaxPoolNd<1>;
using MaxPool2d = MaxPoolNd<2>;
using MaxPool3d = MaxPoolNd<3>;

template <int Rank>
class AvgPoolNd : public Layer {
 public:
  explicit AvgPoolNd(const PoolOptions& settings) : options(settings) {}
  explicit AvgPoolNd(std::int64_t kernel_size) : options{.kernel_size = kernel_size} {}
  template <class = void>  // loses the same tie, for ({.kernel_size = {2, 3}})
  explicit AvgPoolNd(std::initializer_list<std::int64_t> kernel_size) : options{.kernel_size = kernel_size} {}
  TALLY_COPY_AS_LAST_RESORT(AvgPoolNd)
  Tensor forward(Tensor input) override {
    return Rank == 1 ? avg_pool1d(input, options) : Rank == 2 ? avg_pool2d(input, options) : avg_pool3d(input, options);
  }

  PoolOptions options;
};
using AvgPool1d = AvgPoolNd<1>;
using AvgPool2d = AvgPoolNd<2>;
using AvgPool3d = AvgPoolNd<3>;
#undef TALLY_COPY_AS_LAST_RESORT

template <int Rank>
class AdaptiveAvgPoolNd : public Layer {
 public:
  explicit AdaptiveAvgPoolNd(const Dims& size) : output_size(size) {}
  explicit AdaptiveAvgPoolNd(std::initializer_list<std::int64_t> size) : output_size(size) {}
  Tensor forward(Tensor input) override {
    return Rank == 1   ? adaptive_avg_pool1d(input, output_size)
           : Rank == 2 ? adaptive_avg_pool2d(input, output_size)
                       : adaptive_avg_pool3d(input, output_size);
  }

  Dims output_size;
};
using AdaptiveAvgPool1d = AdaptiveAvgPoolNd<1>;
using AdaptiveAvgPool2d = AdaptiveAvgPoolNd<2>;
using AdaptiveAvgPool3d = AdaptiveAvgPoolNd<3>;

class Upsample : public Layer {
 public:
  explicit Upsample(const InterpolateOptions& settings) : options(settings) {}
  Tensor forward(Tensor input) override { return interpolate(input, options); }

  InterpolateOptions options;
};

struct ReLUOptions {
  bool inplace = false;
};

class ReLU : public Layer {
 public:
  explicit ReLU(const ReLUOptions& settings = {}) : options(settings) {}
  Tensor forward(Tensor input) override { return options.inplace ? input.relu_() : relu(std::move(input)); }

  ReLUOptions options;
};

struct LeakyReLUOptions {
  double negative_slope = 0.01;
  bool inplace = false;
};

class LeakyReLU : public Layer {
 public:
  explicit LeakyReLU(const LeakyReLUOptions& settings = {}) : options(settings) {}
  // A template, so that empty braces prefer the overload below, and mean the defaults rather than a slope of 0.
  template <class = void>
  explicit LeakyReLU(double negative_slope) : options{.negative_slope = negative_slope} {}
  explicit LeakyReLU(detail::EmptyBraces /*defaults*/) {}
  Tensor forward(Tensor input) override {
    const double slope = options.negative_slope;
    return options.inplace ? input.leaky_relu_(slope) : leaky_relu(std::move(input), slope);
  }

  LeakyReLUOptions options;
};

class GELU : public Layer {
 public:
  explicit GELU(const GeluOptions& settings = {}) : options(settings) {}
  Tensor forward(Tensor input) override { return gelu(std::move(input), options); }

  GeluOptions options;
};

struct SiLU : Layer {
  Tensor forward(Tensor input) override { return silu(std::move(input)); }
};

struct SoftplusOptions {
  double beta = 1;
  double threshold = 20;
};

class Softplus : public Layer {
 public:
  explicit Softplus(const SoftplusOptions& settings = {}) : options(settings) {}
  Tensor forward(Tensor input) override { return softplus(std::move(input), options.beta, options.threshold); }

  SoftplusOptions options;
};

struct Tanh : Layer {
  Tensor forward(Tensor input) override { return tanh(std::move(input)); }
};

struct Sigmoid : Layer {
  Tensor forward(Tensor input) override { return sigmoid(std::move(input)); }
};

// Joins every dimension after the batch.
struct Flatten : Layer {
  Tensor forward(Tensor input) override { return input.flatten(1); }
};

// Layers in a row: Sequential net(Linear(4, 8), ReLU(), Linear(8, 1)).
class Sequential : public Layer {
 public:
  template <std::derived_from<Layer>... Layers>
  Sequential(Layers... layers) {
    (push_back(std::move(layers)), ...);
  }

  template <std::derived_from<Layer> L>
  void push_back(L layer) {
    const auto copy = [](const Layer& from) -> Owner { return std::make_unique<L>(static_cast<const L&>(from)); };
    layers_.emplace_back(std::make_unique<L>(std::move(layer)), copy);
  }
  std::size_t size() const { return layers_.size(); }
  Layer& operator[](std::size_t index);

  Tensor forward(Tensor input) override;
  void visit(Visitor& visitor) override;

 private:
  using Owner = std::unique_ptr<Layer>;

  // A layer of any type, held by value.
  struct Item {
    Item(Owner owned, Owner (*copier)(const Layer&)) : layer(std::move(owned)), copy(copier) {}
    Item(const Item& other) : Item(other.copy(*other.layer), other.copy) {}
    Item(Item&&) = default;
    Item& operator=(const Item& other) { return *this = Item(other); }
    Item& operator=(Item&&) = default;

    Owner layer;
    Owner (*copy)(const Layer&);
  };

  std::vector<Item> layers_;
};

}  // namespace nn
}  // namespace tally
