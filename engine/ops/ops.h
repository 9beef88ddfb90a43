// The operations that are free functions. Tensor has the rest as members. Names and results follow PyTorch.
#pragma once

#include <cmath>  // so that exp(2.0) finds the C library's beside ours
#include <cstdint>
#include <optional>
#include <vector>

#include "tally/engine/tensor/tensor.h"

namespace tally {

// ---- Creation

namespace detail {
Tensor from_host(const void* values, std::size_t count, DType dtype, const Dims& sizes, const TensorOptions& options);
}  // namespace detail

Tensor empty(const Dims& sizes, const TensorOptions& options = {});
Tensor full(const Dims& sizes, Operand value, const TensorOptions& options = {});
Tensor zeros(const Dims& sizes, const TensorOptions& options = {});
Tensor ones(const Dims& sizes, const TensorOptions& options = {});
Tensor zeros_like(const Tensor& like);
Tensor ones_like(const Tensor& like);
// i64, unless the options say otherwise.
Tensor arange(std::int64_t end, const TensorOptions& options = {});
Tensor arange(std::int64_t start, std::int64_t end, std::int64_t step = 1, const TensorOptions& options = {});
template <class A, class B, class C = int>
requires(std::floating_point<A> || std::floating_point<B> || std::floating_point<C>) Tensor
    arange(A start, B end, C step = 1, const TensorOptions& options = {})
= delete;  // scale a whole range instead

// Row-major values. The type follows T, unless the options say otherwise.
template <detail::Number T>
Tensor from_vector(const std::vector<T>& values, const Dims& sizes, TensorOptions options = {}) {
  if constexpr (std::same_as<T, detail::Element<T>>) {
    return detail::from_host(values.data(), values.size(), detail::dtype_of<T>, sizes, options);
  } else {
    if (std::same_as<T, bool> && !options.dtype) options.dtype = DType::boolean;
    using Wide = std::conditional_t<std::integral<T>, std::int64_t, double>;
    return from_vector(std::vector<Wide>(values.begin(), values.end()), sizes, options);
  }
}
// A braced list of numbers is f32, and one of bools is bool, unless the options say otherwise.
Tensor from_vector(std::initializer_list<Operand> values, const Dims& sizes, TensorOptions options = {});

// One generator serves the process. A seed gives the same numbers on every device and at every thread count.
void manual_seed(std::uint64_t seed);
Tensor rand(const Dims& sizes, const TensorOptions& options = {});
Tensor randn(const Dims& sizes, const TensorOptions& options = {});
Tensor randint(std::int64_t low, std::int64_t high, const Dims& sizes, const TensorOptions& options = {});
Tensor rand_like(const Tensor& like);
Tensor randn_like(const Tensor& like);
Tensor randperm(std::int64_t n, const TensorOptions& options = {});  // i64, unless the options say otherwise

// ---- Element-wise. Shapes broadcast, and types promote from bool to i64, f32 and f64. A temporary may be reused.

Tensor operator+(Operand a, Operand b);
Tensor operator-(Operand a, Operand b);
Tensor operator*(Operand a, Operand b);
Tensor operator/(Operand a, Operand b);
Tensor operator-(Tensor x);
inline Tensor operator+=(const Tensor& a, Operand b) { return a.add_(std::move(b)); }
inline Tensor operator-=(const Tensor& a, Operand b) { return a.sub_(std::move(b)); }
inline Tensor operator*=(const Tensor& a, Operand b) { return a.mul_(std::move(b)); }
inline Tensor operator/=(const Tensor& a, Operand b) { return a.div_(std::move(b)); }
Tensor pow(Operand base, Operand exponent);
Tensor maximum(Operand a, Operand b);
Tensor minimum(Operand a, Operand b);
Tensor leaky_relu(Tensor x, double negative_slope = 0.01);
inline Tensor relu(Tensor x) { return std::move(x).relu(); }
inline Tensor sigmoid(Tensor x) { return std::move(x).sigmoid(); }
inline Tensor tanh(Tensor x) { return std::move(x).tanh(); }
inline Tensor exp(Tensor x) { return std::move(x).exp(); }
inline Tensor log(Tensor x) { return std::move(x).log(); }
inline Tensor sqrt(Tensor x) { return std::move(x).sqrt(); }
inline Tensor softmax(const Tensor& x, std::int64_t dim) { return x.softmax(dim); }
inline Tensor log_softmax(const Tensor& x, std::int64_t dim) { return x.log_softmax(dim); }

// Comparisons give bool. A condition may have any type, and anything but zero is true.
Tensor operator==(Operand a, Operand b);
Tensor operator!=(Operand a, Operand b);
Tensor operator<(Operand a, Operand b);
Tensor operator<=(Operand a, Operand b);
Tensor operator>(Operand a, Operand b);
Tensor operator>=(Operand a, Operand b);
Tensor where(const Tensor& condition, Operand a, Operand b);
// Logical on bool, and bitwise on i64.
Tensor operator&(Operand a, Operand b);
Tensor operator|(Operand a, Operand b);
Tensor operator^(Operand a, Operand b);
Tensor operator~(Tensor x);
Tensor operator&=(const Tensor& a, Operand b);
Tensor operator|=(const Tensor& a, Operand b);
Tensor operator^=(const Tensor& a, Operand b);

struct AllcloseOptions {
  double rtol = 1e-5;
  double atol = 1e-8;
};
bool allclose(const Tensor& a, const Tensor& b, const AllcloseOptions& options = {});
bool equal(const Tensor& a, const Tensor& b);  // in shape and in every element

// ---- Joining, products and look-up. An undefined Tensor is "no bias".

Tensor cat(const Tensors& parts, std::int64_t dim = 0);
Tensor stack(const Tensors& parts, std::int64_t dim = 0);
Tensor matmul(const Tensor& a, const Tensor& b);
Tensor linear(const Tensor& input, const Tensor& weight, const Tensor& bias = {});
Tensor embedding(const Tensor& indices, const Tensor& weight);

// ---- Losses

enum class Reduction : std::uint8_t { mean, sum, none };

struct LossOptions {
  Reduction reduction = Reduction::mean;
  std::int64_t ignore_index = -100;  // a target class that counts for nothing
};

struct SmoothL1LossOptions {
  Reduction reduction = Reduction::mean;
  double beta = 1;  // errors below it are squared
};

// Scores are [classes], or [batch, classes, ...]; targets are i64, of that shape without the classes. cross_entropy
// also takes soft labels: probabilities, in the shape of the scores.
Tensor nll_loss(const Tensor& log_probabilities, const Tensor& target, const LossOptions& options = {});
Tensor cross_entropy(const Tensor& scores, const Tensor& target, const LossOptions& options = {});
// The rest take a target in the shape of the input.
Tensor mse_loss(const Tensor& input, const Tensor& target, const LossOptions& options = {});
Tensor l1_loss(const Tensor& input, const Tensor& target, const LossOptions& options = {});
Tensor smooth_l1_loss(const Tensor& input, const Tensor& target, const SmoothL1LossOptions& options = {});
Tensor binary_cross_entropy(const Tensor& probabilities, const Tensor& target, const LossOptions& options = {});
Tensor binary_cross_entropy_with_logits(const Tensor& logits, const Tensor& target, const LossOptions& options = {});

// ---- Convolution and pooling, with or without the batch dimension. A list of one stands for every dimension.

struct ConvOptions {
  Dims stride = 1;
  Dims padding = 0;
  Dims output_padding = 0;  // transposed convolutions only
  Dims dilation = 1;
  std::int64_t groups = 1;
  bool bias = true;  // whether a module has one
};

Tensor conv1d(const Tensor& input, const Tensor& weight, const Tensor& bias = {}, const ConvOptions& options = {});
Tensor conv2d(const Tensor& input, const Tensor& weight, const Tensor& bias = {}, const ConvOptions& options = {});
Tensor conv3d(const Tensor& input, const Tensor& weight, const Tensor& bias = {}, const ConvOptions& options = {});
Tensor conv_transpose1d(const Tensor& input, const Tensor& weight, const Tensor& bias = {},
                        const ConvOptions& options = {});
Tensor conv_transpose2d(const Tensor& input, const Tensor& weight, const Tensor& bias = {},
                        const ConvOptions& options = {});
Tensor conv_transpose3d(const Tensor& input, const Tensor& weight, const Tensor& bias = {},
                        const ConvOptions& options = {});

struct PoolOptions {
  Dims kernel_size = {};
  Dims stride = {};  // the kernel size, if empty
  Dims padding = 0;
};

// Declares a pooling function. A bare number or list is the kernel size, and not the options in their order.
#define TALLY_POOL(name)                                                                                           \
  Tensor name(const Tensor& input, const PoolOptions& options);                                                    \
  template <std::integral T>                                                                                       \
  Tensor name(const Tensor& input, T kernel_size) {                                                                \
    return name(input, PoolOptions{.kernel_size = kernel_size});                                                   \
  }                                                                                                                \
  template <std::integral T = std::int64_t> /* as a template, it loses GCC 12's tie for {.kernel_size = {2, 3}} */ \
  Tensor name(const Tensor& input, std::initializer_list<std::type_identity_t<T>> kernel_size) {                   \
    return name(input, PoolOptions{.kernel_size = kernel_size});                                                   \
  }
TALLY_POOL(max_pool1d)
TALLY_POOL(max_pool2d)
TALLY_POOL(max_pool3d)

// ---- Normalisation and recurrence

struct BatchNormOptions {
  bool training = false;
  double momentum = 0.1;
  double eps = 1e-5;
};

// The input is [batch, channels, ...]. Training updates the running statistics, which it can also do without.
Tensor batch_norm(const Tensor& input, const Tensor& running_mean, const Tensor& running_var, const Tensor& weight = {},
                  const Tensor& bias = {}, const BatchNormOptions& options = {});

// One GRU step on input[batch, features] and hidden[batch, width].
Tensor gru_cell(const Tensor& input, const Tensor& hidden, const Tensor& weight_ih, const Tensor& weight_hh,
                const Tensor& bias_ih = {}, const Tensor& bias_hh = {});

}  // namespace tally
