#pragma once

#include <concepts>
#include <cstdint>
#include <exception>
#include <iosfwd>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "tally/engine/autograd/hook.h"
#include "tally/engine/core/ref.h"
#include "tally/engine/memory/device.h"
#include "tally/engine/tensor/dims.h"
#include "tally/kernels/dtype.h"

namespace tally {

class Operand;
class Tensor;
struct BackwardOptions;
struct ValuesAndIndices;
using Tensors = std::vector<Tensor>;

namespace detail {
class Indices;
struct TensorImpl;
struct Access;

template <class T>
concept Number = std::integral<T> || std::floating_point<T>;

// The element type that holds a T most faithfully.
template <Number T>
using Element = std::conditional_t<std::integral<T> && !std::same_as<T, bool>, std::int64_t,
                                   std::conditional_t<sizeof(T) == 4, float, double>>;
}  // namespace detail

struct TensorOptions {
  std::optional<DType> dtype = {};  // f32, unless the values given say otherwise
  Device device = {};
  bool requires_grad = false;
};

struct ReduceOptions {
  bool keepdim = false;
};

struct VarianceOptions {
  std::int64_t correction = 1;
  bool keepdim = false;
};

struct TopKOptions {
  std::int64_t dim = -1;
  bool largest = true;
};

struct SortOptions {
  std::int64_t dim = -1;
  bool descending = false;
};

// A handle to an array and its history. Copies share both; a default-constructed Tensor is undefined.
// As with a pointer, `const` protects the handle and not the elements.
class Tensor {
 public:
  Tensor() = default;
  Tensor(const Tensor&) = default;
  Tensor(Tensor&&) noexcept = default;
  // Only a named Tensor can be assigned: `x.grad() = g` and `x[0] = y` would do nothing, so they do not compile.
  Tensor& operator=(const Tensor&) & = default;
  Tensor& operator=(Tensor&&) & noexcept = default;

  bool defined() const { return static_cast<bool>(impl_); }
  bool is_same(const Tensor& other) const { return impl_ == other.impl_; }
  // For Object::list_edges: visit(tensor.ref(), "label").
  const detail::Handle& ref() const { return impl_; }

  int dim() const;
  Dims sizes() const;
  Dims strides() const;
  std::int64_t size(std::int64_t dim) const;
  std::int64_t numel() const;
  DType dtype() const;
  Device device() const;
  TensorOptions options() const { return {.dtype = dtype(), .device = device()}; }
  bool is_contiguous() const;

  // Values, converted to T, in row-major order.
  template <detail::Number T>
  std::vector<T> to_vector() const {
    std::vector<detail::Element<T>> values(static_cast<std::size_t>(numel()));
    read("to_vector", detail::dtype_of<detail::Element<T>>, values.data(), numel());
    if constexpr (std::same_as<T, detail::Element<T>>) {
      return values;
    } else {
      return std::vector<T>(values.begin(), values.end());
    }
  }
  template <detail::Number T = double>
  T item() const {
    detail::Element<T> value = 0;
    read("item", detail::dtype_of<detail::Element<T>>, &value, 1);
    return static_cast<T>(value);
  }

  // Autograd.
  bool requires_grad() const;
  Tensor requires_grad_(bool wanted = true) const;
  bool is_leaf() const;
  std::string grad_fn_name() const;  // the operation that made it; empty for a leaf
  Tensor grad() const;               // undefined until a backward reaches it
  void set_grad(const Tensor& gradient) const;
  void retain_grad() const;
  void backward() const;
  void backward(const BackwardOptions& options) const;
  Tensor detach() const;  // the same memory with no history
  Tensor data() const;    // like detach(), but writes to it escape the version check
  // `hook(gradient)` runs when this tensor's gradient is complete, and may return a replacement. It is copied.
  template <class F>
  HookHandle register_hook(F&& hook) const;

  // Views: they share the storage. reshape, flatten and contiguous copy only where they must.
  Tensor view(const Dims& sizes) const;
  Tensor view_as(const Tensor& other) const;
  Tensor reshape(const Dims& sizes) const;
  Tensor flatten(std::int64_t start_dim = 0, std::int64_t end_dim = -1) const;
  Tensor squeeze() const;
  Tensor squeeze(std::int64_t dim) const;
  Tensor unsqueeze(std::int64_t dim) const;
  Tensor permute(const Dims& order) const;
  Tensor transpose(std::int64_t dim0, std::int64_t dim1) const;
  Tensor t() const;
  Tensor expand(const Dims& sizes) const;
  Tensor narrow(std::int64_t dim, std::int64_t start, std::int64_t length) const;
  Tensor slice(std::int64_t dim, std::int64_t start, std::int64_t end, std::int64_t step = 1) const;
  Tensor select(std::int64_t dim, std::int64_t index) const;
  Tensor operator[](std::int64_t index) const { return select(0, index); }
  Tensors split(std::int64_t length, std::int64_t dim = 0) const;
  Tensors chunk(std::int64_t chunks, std::int64_t dim = 0) const;
  Tensors unbind(std::int64_t dim = 0) const;
  Tensor contiguous() const;

  // Copies. to() returns this very tensor if nothing would change.
  Tensor clone() const;
  Tensor to(DType dtype) const;
  Tensor to(Device device) const;
  Tensor to(Device device, DType dtype) const;
  Tensor repeat(const Dims& counts) const;

  // Element-wise. On a temporary, each may reuse its buffer.
#define TALLY_UNARY(name) \
  Tensor name() const&;   \
  Tensor name()&&;        \
  Tensor name##_() const;
  TALLY_UNARY(neg)
  TALLY_UNARY(abs)
  TALLY_UNARY(sign)
  TALLY_UNARY(exp)
  TALLY_UNARY(log)
  TALLY_UNARY(sqrt)
  TALLY_UNARY(square)
  TALLY_UNARY(sin)
  TALLY_UNARY(cos)
  TALLY_UNARY(tanh)
  TALLY_UNARY(sigmoid)
  TALLY_UNARY(relu)
  TALLY_UNARY(erf)
  TALLY_UNARY(log1p)
  TALLY_UNARY(rsqrt)
#undef TALLY_UNARY
  Tensor pow(Operand exponent) const;
  Tensor clamp(std::optional<double> min, std::optional<double> max) const;
  Tensor isnan() const;
  Tensor masked_fill(const Tensor& mask, Operand value) const;
  Tensor tril(std::int64_t diagonal = 0) const;
  Tensor triu(std::int64_t diagonal = 0) const;

  // In place. Each returns this tensor.
  Tensor add_(Operand other) const;
  Tensor sub_(Operand other) const;
  Tensor mul_(Operand other) const;
  Tensor div_(Operand other) const;
  Tensor pow_(Operand exponent) const;
  Tensor clamp_(std::optional<double> min, std::optional<double> max) const;
  Tensor leaky_relu_(double negative_slope = 0.01) const;
  Tensor masked_fill_(const Tensor& mask, Operand value) const;
  Tensor copy_(const Tensor& source) const;
  Tensor fill_(Operand value) const;
  Tensor zero_() const;
  Tensor uniform_(double low = 0, double high = 1) const;
  Tensor normal_(double mean = 0, double std = 1) const;

  // Writes to a part of this tensor, which takes the source's history. Where indices repeat, the last one wins.
  Tensor select_scatter_(const Tensor& source, std::int64_t dim, std::int64_t index) const;
  Tensor slice_scatter_(const Tensor& source, std::int64_t dim = 0, std::int64_t start = 0,
                        std::int64_t end = INT64_MAX, std::int64_t step = 1) const;
  Tensor scatter_(std::int64_t dim, const Tensor& index, Operand source) const;
  Tensor index_copy_(std::int64_t dim, const Tensor& index, const Tensor& source) const;
  Tensor index_put_(const Tensor& indices, Operand values) const;  // PyTorch's x[indices] = values, also by a mask

  // Reductions, over every dimension if none is listed.
  Tensor sum(const Dims& dims = {}, const ReduceOptions& options = {}) const;
  Tensor mean(const Dims& dims = {}, const ReduceOptions& options = {}) const;
  Tensor var(const Dims& dims = {}, const VarianceOptions& options = {}) const;
  Tensor std(const Dims& dims = {}, const VarianceOptions& options = {}) const;
  Tensor norm(double p = 2, const Dims& dims = {}, const ReduceOptions& options = {}) const;  // p from 1 to infinity
  Tensor any(const Dims& dims = {}, const ReduceOptions& options = {}) const;
  Tensor all(const Dims& dims = {}, const ReduceOptions& options = {}) const;
  Tensor max() const;
  Tensor min() const;
  ValuesAndIndices max(std::int64_t dim, const ReduceOptions& options = {}) const;
  ValuesAndIndices min(std::int64_t dim, const ReduceOptions& options = {}) const;
  Tensor argmax(std::optional<std::int64_t> dim = {}, const ReduceOptions& options = {}) const;
  Tensor argmin(std::optional<std::int64_t> dim = {}, const ReduceOptions& options = {}) const;
  ValuesAndIndices topk(std::int64_t k, const TopKOptions& options = {}) const;
  ValuesAndIndices sort(const SortOptions& options = {}) const;  // stable
  Tensor cumsum(std::int64_t dim) const;
  Tensor softmax(std::int64_t dim) const;
  Tensor log_softmax(std::int64_t dim) const;

  // These three take a Tensor and give a copy. A statement that only writes to it, such as `x[mask] += 1;`, throws.
  Tensor gather(std::int64_t dim, const detail::Indices& indices) const;
  Tensor index_select(std::int64_t dim, const detail::Indices& indices) const;
  // The rows that i64 indices name, or of those where a bool mask over the first dimensions is true.
  Tensor operator[](const detail::Indices& indices) const;
  // Draws positions along the last dimension, each as likely as its weight in this vector or matrix.
  Tensor multinomial(std::int64_t num_samples, bool replacement = false) const;

 private:
  friend struct detail::Access;

  void read(const char* operation, DType dtype, void* out, std::int64_t count) const;
  HookHandle add_hook(Ref<detail::Hook> hook) const;

  Ref<detail::TensorImpl> impl_;
};

struct ValuesAndIndices {
  Tensor values;
  Tensor indices;
};

// Either side of an element-wise operation: a Tensor or a plain number.
class Operand {
 public:
  Operand(const Tensor& tensor) : tensor_(tensor) {}
  Operand(Tensor&& tensor) : tensor_(std::move(tensor)) {}
  template <std::integral T>
  Operand(T value)
      : number_{static_cast<double>(value), static_cast<std::int64_t>(value),
                std::same_as<T, bool> ? DType::boolean : DType::i64} {}
  template <std::floating_point T>
  Operand(T value) : number_{static_cast<double>(value), 0, DType::f64} {}

 private:
  friend struct detail::Access;
  struct Number {
    double real = 0;
    std::int64_t integer = 0;
    std::optional<DType> dtype = {};  // empty if the operand is a tensor
  };

  Tensor tensor_;
  Number number_;
};

std::string to_string(const Tensor& tensor);
std::ostream& operator<<(std::ostream& out, const Tensor& tensor);
std::ostream& operator<<(std::ostream& out, DType dtype);

namespace detail {

// The argument of x[indices] and its like. As a temporary it lasts until the end of the caller's statement, and so can
// tell whether the copy was written to and then dropped unread. That write was meant for x.
class Indices {
 public:
  Indices(const Tensor& indices) : tensor_(indices) {}
  Indices(const Indices&) = delete;
  Indices& operator=(const Indices&) = delete;
  ~Indices() noexcept(false);

 private:
  friend class tally::Tensor;

  Tensor watch(Tensor copy) const;

  const Tensor& tensor_;
  mutable std::uint64_t copy_ = 0;  // its storage's serial number, since a reference would keep it from being reused
  int exceptions_ = std::uncaught_exceptions();
};

// Calls a hook that may return a replacement or nothing.
template <class F, class... Args>
Tensor replacement_from(F& hook, const Args&... args) {
  if constexpr (std::is_void_v<decltype(hook(args...))>) {
    hook(args...);
    return {};
  } else {
    return hook(args...);
  }
}

// The callable is a member, so what it captures lies inside the counted object.
template <class F>
class CallableHook final : public Hook {
 public:
  explicit CallableHook(const F& callable) : callable_(callable) {}
  explicit CallableHook(F&& callable) : callable_(std::move(callable)) {}
  Tensor call(const Tensor& input, const Tensor& value) override {
    if constexpr (std::invocable<F&, const Tensor&>) {
      return replacement_from(callable_, value);
    } else {
      return replacement_from(callable_, input, value);
    }
  }
  std::size_t owning_bytes() const override { return std::is_trivially_destructible_v<F> ? 0 : sizeof(F); }

 private:
  F callable_;
};

// The callable is copied if it can be: that lets an observer see which handles it holds, even in a std::function.
template <class F>
Ref<Hook> make_hook(F&& callable) {
  using Plain = std::decay_t<F>;
  using Passed = std::conditional_t<std::copy_constructible<Plain>, const Plain&, F&&>;
  struct Bracket {
    Observer* watcher = observer();
    const Object* made = nullptr;
    ~Bracket() {
      if (watcher) watcher->hook_ends(made);
    }
  } bracket;
  if (bracket.watcher) bracket.watcher->hook_begins();
  Ref<Hook> hook = make<CallableHook<Plain>>(static_cast<Passed>(callable));
  bracket.made = hook.get();
  return hook;
}

}  // namespace detail

template <class F>
HookHandle Tensor::register_hook(F&& hook) const {
  static_assert(std::invocable<F&, const Tensor&>, "a tensor hook takes (const Tensor& gradient)");
  return add_hook(detail::make_hook(std::forward<F>(hook)));
}

}  // namespace tally
