// The operations that are free functions. Tensor has the rest as members. Names and results follow PyTorch.
//
// `template <class = void>` marks a function that release 1 lacked. A program may have its own of that name, and C++
// then prefers that one to a template, where two plain functions would be ambiguous.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "tally/engine/tensor/tensor.h"

namespace tally {

// ---- Creation

namespace detail {
Tensor from_host(const void* values, std::size_t count, DType dtype, const Dims& sizes, const TensorOptions& options);
}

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

// Row-major values. The type follows T, unless the options say otherwise; a braced list is f32.
template <detail::Number T = float>
Tensor from_vector(const std::vector<T>& values, const Dims& sizes, const TensorOptions& options = {}) {
  if constexpr (std::same_as<T, detail::Element<T>>) {
    return detail::from_host(values.data(), values.size(), detail::dtype_of<T>, sizes, options);
  } else {
    using Wide = std::conditional_t<std::integral<T>, std::int64_t, double>;
    return from_vector(std::vector<Wide>(values.begin(), values.end()), sizes, options);
  }
}

// One generator serves the process. A seed gives the same numbers on every device and at every thread count.
void manual_seed(std::uint64_t seed);
Tensor rand(const Dims& sizes, const TensorOptions& options = {});
Tensor randn(const Dims& sizes, const TensorOptions& options = {});
Tensor randint(std::int64_t low, std::int64_t high, const Dims& sizes, const TensorOptions& options = {});
template <class = void>
Tensor rand_like(const Tensor& like);
template <class = void>
Tensor randn_like(const Tensor& like);
template <class = void>
Tensor randperm(std::int64_t n, const TensorOptions& options = {});  // i64, unless the options say otherwise

// ---- Element-wise. Shapes broadcast, and types promote from i64 to f32 to f64. A temporary's buffer may be reused.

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

namespace detail {
// Inside namespace tally, our exp hides the C library's. An overload on this type stands in for that one, and loses to
// it wherever both are visible. <cmath> is no way out: its global names, such as gamma, may clash with a program's.
struct PlainNumber {
  template <Number T>
  PlainNumber(T number) : value(static_cast<double>(number)) {}
  double value;
};
}  // namespace detail

#define TALLY_MATH(name)        \
  template <class = void>       \
  Tensor name(Tensor x) {       \
    return std::move(x).name(); \
  }                             \
  inline double name(detail::PlainNumber x) { return __builtin_##name(x.value); }
TALLY_MATH(exp)
TALLY_MATH(log)
TALLY_MATH(sqrt)
#undef TALLY_MATH

template <class = void>
Tensor softmax(const Tensor& x, std::int64_t dim) {
  return x.softmax(dim);
}
template <class = void>
Tensor log_softmax(const Tensor& x, std::int64_t dim) {
  return x.log_softmax(dim);
}

// There is no bool type: comparisons give i64 ones and zeros, and a condition is anything but zero.
Tensor operator==(Operand a, Operand b);
Tensor operator!=(Operand a, Operand b);
Tensor operator<(Operand a, Operand b);
Tensor operator<=(Operand a, Operand b);
Tensor operator>(Operand a, Operand b);
Tensor operator>=(Operand a, Operand b);
Tensor where(const Tensor& condition, Operand a, Operand b);
// "And" and "or" of two i64 masks. They are logical, and not bitwise.
template <class = void>
Tensor operator&(const Tensor& a, const Tensor& b);
template <class = void>
Tensor operator|(const Tensor& a, const Tensor& b);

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
template <class = void>
Tensor l1_loss(const Tensor& input, const Tensor& target, const LossOptions& options = {});
template <class = void>
Tensor smooth_l1_loss(const Tensor& input, const Tensor& target, const SmoothL1LossOptions& options = {});
template <class = void>
Tensor binary_cross_entropy(const Tensor& probabilities, const Tensor& target, const LossOptions& options = {});
template <class = void>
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

Tensor max_pool1d(const Tensor& input, const PoolOptions& options);
Tensor max_pool2d(const Tensor& input, const PoolOptions& options);
Tensor max_pool3d(const Tensor& input, const PoolOptions& options);
// A bare number or list is the kernel size, and not the options in their order.
template <std::integral T>
Tensor max_pool1d(const Tensor& input, T kernel_size) {
  return max_pool1d(input, PoolOptions{.kernel_size = kernel_size});
}
template <std::integral T>
Tensor max_pool2d(const Tensor& input, T kernel_size) {
  return max_pool2d(input, PoolOptions{.kernel_size = kernel_size});
}
template <std::integral T>
Tensor max_pool3d(const Tensor& input, T kernel_size) {
  return max_pool3d(input, PoolOptions{.kernel_size = kernel_size});
}
template <class = void>  // or else GCC 12 finds {.kernel_size = {2, 3}} ambiguous
Tensor max_pool2d(const Tensor& input, std::initializer_list<std::int64_t> kernel_size) {
  return max_pool2d(input, PoolOptions{.kernel_size = kernel_size});
}
template <class = void>
Tensor max_pool3d(const Tensor& input, std::initializer_list<std::int64_t> kernel_size) {
  return max_pool3d(input, PoolOptions{.kernel_size = kernel_size});
}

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
