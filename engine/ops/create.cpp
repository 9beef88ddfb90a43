// New tensors.
#include "tally/engine/ops/map.h"
#include "tally/engine/ops/ops.h"
#include "tally/engine/ops/random.h"
#include "tally/engine/tensor/checks.h"
#include "tally/kernels/formulas.h"
#include "tally/kernels/philox.h"

namespace tally {
namespace {

using kernels::Random;

Tensor create(const char* name, const Dims& sizes, const TensorOptions& options, DType otherwise = DType::f32) {
  const DType dtype = options.dtype.value_or(otherwise);
  if (options.requires_grad && !is_floating_point(dtype)) {
    detail::fail(name, "expected f32 or f64 for a tensor that requires grad, got {}", dtype);
  }
  Tensor result = detail::allocate(name, sizes, dtype, options.device);
  result.requires_grad_(options.requires_grad);
  return result;
}

// The type of a tensor of this number. Where that is left to be f32, an integer must not come out as another.
DType type_for(const char* name, const Operand& value, const TensorOptions& options) {
  if (!detail::is_number(value)) detail::fail(name, "expected a number, got a tensor");
  if (options.dtype) return *options.dtype;
  const auto& number = detail::Access::number(value);
  if (static_cast<long double>(static_cast<float>(number.integer)) != static_cast<long double>(number.integer)) {
    detail::fail(name, "expected an integer that f32 holds exactly, got {}. Give a dtype, such as DType::i64",
                 number.integer);
  }
  return number.dtype == DType::boolean ? DType::boolean : DType::f32;
}

Tensor filled(const char* name, const Dims& sizes, Operand value, const TensorOptions& options) {
  Tensor result = create(name, sizes, options, type_for(name, value, options));
  detail::cast(name, value, result.dtype());
  detail::launch_map(name, kernels::Formula::identity, result, {&value});
  return result;
}

Tensor drawn(const char* name, Tensor result, Random::Distribution distribution, std::int64_t low = 0,
             std::int64_t high = 0) {
  if (distribution != Random::integers) detail::check_floating(name, result);
  const auto [seed, number] = detail::next_draw();
  const Random call = {distribution, result.dtype(), result.numel(), seed, number, low, high, detail::address(result)};
  if (call.count > 0) detail::launch(name, result.device(), &kernels::Backend::random, call);
  return result;
}

// The result in the type that the options ask for.
Tensor converted(const char* name, const Tensor& values, const TensorOptions& options) {
  if (options.dtype.value_or(values.dtype()) == values.dtype() && !options.requires_grad) return values;
  Tensor result = create(name, values.sizes(), options, values.dtype());
  detail::copy_elements(name, result, values);
  return result;
}

}  // namespace

Tensor detail::from_host(const void* values, std::size_t count, DType dtype, const Dims& sizes,
                         const TensorOptions& options) {
  check_shape("from_vector", sizes);
  if (std::cmp_not_equal(count, product(sizes))) {
    fail("from_vector", "expected {} values for shape {}, got {}", product(sizes), sizes, count);
  }
  const Tensor result = allocate("from_vector", sizes, dtype, options.device);
  with_backend("from_vector", runtime(options.device), [&](Backend& backend) {
    if (count > 0) backend.upload(address(result), values, count * element_size(dtype));
  });
  return converted("from_vector", result, options);
}

Tensor from_vector(std::initializer_list<Operand> values, const Dims& sizes, TensorOptions options) {
  const char* name = "from_vector";
  DType dtype = values.size() == 0 ? options.dtype.value_or(DType::f32) : DType::boolean;
  for (const Operand& value : values) dtype = detail::promote_types(dtype, type_for(name, value, options));
  options.dtype = dtype;
  Tensor result;
  kernels::dispatch(dtype, [&]<class T>(T) {
    std::vector<T> elements;
    for (Operand value : values) {
      detail::cast(name, value, dtype);
      const auto& number = detail::Access::number(value);
      elements.push_back(kernels::number_of<T>({.real = number.real, .integer = number.integer}));
    }
    result = from_vector(elements, sizes, options);
  });
  return result;
}

Tensor empty(const Dims& sizes, const TensorOptions& options) { return create("empty", sizes, options); }
Tensor full(const Dims& sizes, Operand value, const TensorOptions& options) {
  return filled("full", sizes, std::move(value), options);
}
Tensor zeros(const Dims& sizes, const TensorOptions& options) { return filled("zeros", sizes, 0, options); }
Tensor ones(const Dims& sizes, const TensorOptions& options) { return filled("ones", sizes, 1, options); }
Tensor zeros_like(const Tensor& like) {
  const Dims& sizes = detail::impl(like, "zeros_like").layout.sizes;
  return zeros(sizes, like.options());
}
Tensor ones_like(const Tensor& like) {
  const Dims& sizes = detail::impl(like, "ones_like").layout.sizes;
  return ones(sizes, like.options());
}

Tensor arange(std::int64_t end, const TensorOptions& options) { return arange(0, end, 1, options); }

Tensor arange(std::int64_t start, std::int64_t end, std::int64_t step, const TensorOptions& options) {
  std::int64_t span = 0;
  if (step == 0 || __builtin_sub_overflow(end, start, &span) || (span != 0 && (span > 0) != (step > 0))) {
    detail::fail("arange", "expected a step that leads from {} to {}, got {}", start, end, step);
  }
  const std::int64_t count = span == 0 ? 0 : (span > 0 ? span - 1 : span + 1) / step + 1;
  const Tensor result = detail::allocate("arange", count, DType::i64, options.device);
  // The first few are uploaded, and each addition then doubles them.
  std::array<std::int64_t, 2048> first;
  std::int64_t done = std::min(std::ssize(first), count);
  for (std::int64_t i = 0; i < done; ++i) first[i] = start + i * step;
  detail::with_backend("arange", detail::runtime(options.device), [&](kernels::Backend& backend) {
    if (done > 0) backend.upload(detail::address(result), first.data(), done * sizeof(first[0]));
  });
  for (; done < count; done *= 2) {
    const std::int64_t more = std::min(done, count - done);
    const Operand earlier = result.narrow(0, 0, more), shift = done * step;
    detail::launch_map("arange", kernels::Formula::add, result.narrow(0, done, more), {&earlier, &shift});
  }
  return converted("arange", result, options);
}

Tensor rand(const Dims& sizes, const TensorOptions& options) {
  return drawn("rand", create("rand", sizes, options), Random::uniform);
}

Tensor randn(const Dims& sizes, const TensorOptions& options) {
  return drawn("randn", create("randn", sizes, options), Random::normal);
}

// Fisher and Yates's shuffle, on the host, since each swap depends on those before.
Tensor randperm(std::int64_t n, const TensorOptions& options) {
  const Tensor result = detail::allocate("randperm", n, DType::i64, options.device);
  const detail::Draw draw = detail::next_draw();
  detail::with_backend("randperm", detail::runtime(options.device), [&](kernels::Backend& backend) {
    std::vector<std::int64_t> order(n);
    for (std::int64_t i = 1; i < n; ++i) {
      const double share = kernels::unit_interval<double>(kernels::philox(draw.seed, draw.number, i).first);
      order[i] = i;
      std::swap(order[i], order[static_cast<std::int64_t>(share * static_cast<double>(i + 1))]);
    }
    if (n > 0) backend.upload(detail::address(result), order.data(), order.size() * sizeof(order[0]));
  });
  return converted("randperm", result, options);
}

Tensor randint(std::int64_t low, std::int64_t high, const Dims& sizes, const TensorOptions& options) {
  if (low >= high) detail::fail("randint", "expected low below high, got {} and {}", low, high);
  const Tensor blank = detail::allocate("randint", sizes, DType::i64, options.device);
  return converted("randint", drawn("randint", blank, Random::integers, low, high), options);
}

}  // namespace tally
