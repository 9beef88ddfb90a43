#include "tally/nn/layers.h"

#include "tally/engine/ops/random.h"
#include "tally/engine/ops/window.h"
#include "tally/nn/construction.h"
#include "tally/nn/module_list.h"

namespace tally {
namespace detail {

void Weighted::visit(nn::Visitor& visitor) {
  visitor.parameter("weight", weight);
  visitor.parameter("bias", bias);
}

Convolution::Convolution(int rank, bool transposed, std::int64_t in_channels, std::int64_t out_channels,
                         const Dims& kernel_size, const ConvOptions& settings)
    : options(settings), rank_(rank), transposed_(transposed) {
  const char* name = convolution_name(rank, transposed);
  check_positive(name, "in_channels", in_channels);
  check_positive(name, "out_channels", out_channels);
  check_positive(name, "groups", options.groups);
  if (in_channels % options.groups != 0 || out_channels % options.groups != 0) {
    fail(name, "expected channels that divide into {} groups, got {} and {}", options.groups, in_channels,
         out_channels);
  }
  Dims sizes = {transposed ? in_channels : out_channels, (transposed ? out_channels : in_channels) / options.groups};
  const auto kernel = per_dimension(name, "kernel_size", kernel_size, rank, 1);
  for (int d = 3 - rank; d < 3; ++d) sizes.push_back(kernel[d]);
  check_shape(name, sizes);
  weight = uniform_parameter(sizes, product(sizes, 1));
  if (options.bias) bias = uniform_parameter(out_channels, product(sizes, 1));
}

Tensor Convolution::forward(Tensor input) { return convolution(rank_, transposed_, input, weight, bias, options); }

void check_module_index(const char* container, std::size_t index, std::size_t size) {
  if (index < size) return;
  // One who writes [-1] for the last should read that, and not 2^64 - 1.
  if (const auto written = static_cast<std::ptrdiff_t>(index); written < 0) {
    fail(container, "expected an index of 0 or more, got {}. Count from size()", written);
  }
  fail(container, "expected an index below {}, got {}", size, index);
}

}  // namespace detail

namespace nn {

using detail::check_positive;

Linear::Linear(std::int64_t in_features, std::int64_t out_features, const LinearOptions& options) {
  check_positive("Linear", "in_features", in_features);
  check_positive("Linear", "out_features", out_features);
  weight = detail::uniform_parameter({out_features, in_features}, in_features);
  if (options.bias) bias = detail::uniform_parameter(out_features, in_features);
}

Embedding::Embedding(std::int64_t num_embeddings, std::int64_t embedding_dim) {
  check_positive("Embedding", "num_embeddings", num_embeddings);
  check_positive("Embedding", "embedding_dim", embedding_dim);
  weight = randn({num_embeddings, embedding_dim}, {.requires_grad = true});
}

template <int Rank>
BatchNormNd<Rank>::BatchNormNd(std::int64_t num_features, const BatchNormLayerOptions& settings) : options(settings) {
  check_positive("BatchNorm", "num_features", num_features);
  if (options.affine) {
    weight = ones(num_features, {.requires_grad = true});
    bias = zeros(num_features, {.requires_grad = true});
  }
  if (options.track_running_stats) {
    running_mean = zeros(num_features);
    running_var = ones(num_features);
    num_batches_tracked = zeros({}, {.dtype = DType::i64});
  }
}

template <int Rank>
Tensor BatchNormNd<Rank>::forward(Tensor input) {
  if (input.dim() != Rank + 2 && !(Rank == 1 && input.dim() == 2)) {
    detail::fail(Rank == 1   ? "BatchNorm1d"
                 : Rank == 2 ? "BatchNorm2d"
                             : "BatchNorm3d",
                 "expected an input of {}{} dimensions, got shape {}", Rank == 1 ? "2 or " : "", Rank + 2,
                 input.sizes());
  }
  const bool from_batch = is_training() || !running_mean.defined();
  Tensor output = batch_norm(input, running_mean, running_var, weight, bias,
                             {.training = from_batch, .momentum = options.momentum, .eps = options.eps});
  if (is_training() && num_batches_tracked.defined() && !detail::is_replaying()) num_batches_tracked += 1;
  return output;
}

template <int Rank>
void BatchNormNd<Rank>::visit(Visitor& visitor) {
  Weighted::visit(visitor);
  visitor.buffer("running_mean", running_mean);
  visitor.buffer("running_var", running_var);
  visitor.buffer("num_batches_tracked", num_batches_tracked);
}

template class BatchNormNd<1>;
template class BatchNormNd<2>;
template class BatchNormNd<3>;

LayerNorm::LayerNorm(const Dims& shape, const LayerNormOptions& settings) : normalized_shape(shape), options(settings) {
  if (shape.empty() || *std::min_element(shape.begin(), shape.end()) < 1) {
    detail::fail("LayerNorm", "expected a normalized_shape with sizes of 1 or more, got {}", shape);
  }
  if (!options.elementwise_affine) return;
  weight = ones(shape, {.requires_grad = true});
  if (options.bias) bias = zeros(shape, {.requires_grad = true});
}

Dropout::Dropout(double probability) : p(probability) { detail::check_probability("Dropout", "p", p); }

Layer& Sequential::operator[](std::size_t index) {
  detail::check_module_index("Sequential", index, size());
  return *layers_[index].layer;
}

Tensor Sequential::forward(Tensor input) {
  for (const Item& item : layers_) input = (*item.layer)(std::move(input));
  return input;
}

void Sequential::visit(Visitor& visitor) {
  for (std::size_t i = 0; i < size(); ++i) visitor.module(std::to_string(i), *layers_[i].layer);
}

}  // namespace nn
}  // namespace tally
