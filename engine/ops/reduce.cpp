// Sums, and what is made of them: means, variances, norms, softmax.
#include <bitset>
#include <cmath>

#include "tally/engine/autograd/op.h"
#include "tally/engine/ops/accumulate.h"
#include "tally/engine/ops/map.h"
#include "tally/engine/ops/ops.h"
#include "tally/engine/tensor/checks.h"

namespace tally {
namespace {

using detail::address;
using detail::Backward;
using detail::impl;
using detail::Op;
using DimSet = std::bitset<Dims::capacity>;

DimSet dims_to_reduce(const char* name, const Tensor& x, const Dims& dims) {
  const int rank = impl(x, name).layout.sizes.size();
  DimSet set = dims.empty() ? (1U << rank) - 1 : 0;
  for (const std::int64_t dim : dims) {
    const int d = detail::wrap_dim(name, dim, rank);
    if (set[d]) detail::fail(name, "expected each dimension once, got {}", dims);
    set[d] = true;
  }
  return set;
}

double reduced_count(const Tensor& x, DimSet set) {
  double count = 1;
  for (int d = 0; d < x.dim(); ++d) count *= set[d] ? static_cast<double>(x.size(d)) : 1;
  return count;
}

Dims reduced_shape(const Dims& sizes, DimSet set, bool keepdim) {
  Dims result;
  for (int d = 0; d < sizes.size(); ++d) {
    if (!set[d] || keepdim) result.push_back(set[d] ? 1 : sizes[d]);
  }
  return result;
}

// One kernel call for each run of neighbouring dimensions, from the innermost outwards.
Tensor sum_values(const Tensor& x, DimSet set, const Dims& result_sizes) {
  if (x.numel() == 0) return zeros(result_sizes, x.options());
  Tensor partial = detail::dense("sum", x);
  Dims sizes = x.sizes();
  for (int last = sizes.size() - 1; last >= 0; --last) {
    if (!set[last] || sizes[last] == 1) continue;
    int first = last;
    while (first > 0 && (set[first - 1] || sizes[first - 1] == 1)) --first;
    const kernels::Axis axis = {detail::product(sizes, 0, first), detail::product(sizes, first, last + 1),
                                detail::product(sizes, last + 1)};
    std::fill(&sizes[first], &sizes[last] + 1, 1);
    Tensor next = detail::allocate("sum", sizes, x);
    detail::launch("sum", x.device(), &kernels::Backend::sum,
                   kernels::Sum{x.dtype(), axis, address(next), address(partial)});
    partial = std::move(next);
  }
  if (partial.is_same(x)) partial = detail::copy_of("sum", x, x.dtype(), x.device());
  impl(partial).layout = detail::Layout::dense(result_sizes);
  return partial;
}

Tensor summed(const Tensor& x, DimSet set, bool keepdim) {
  if (x.dtype() == DType::boolean) return summed(detail::as_numbers(x), set, keepdim);
  return Op("sum", {&x}).finish(sum_values(x, set, reduced_shape(x.sizes(), set, keepdim)), [set](Backward& pass) {
    const Dims& sizes = pass.input(0).sizes;
    pass.give(0, pass.take_grad().reshape(reduced_shape(sizes, set, true)).expand(sizes));
  });
}

Tensor variance(const char* name, const Tensor& x, const Dims& dims, const VarianceOptions& options) {
  detail::check_floating(name, x);
  const DimSet set = dims_to_reduce(name, x, dims);
  const double count = reduced_count(x, set);
  const double freedom = std::max(count - static_cast<double>(options.correction), 0.0);
  return summed((x - summed(x, set, true) / count).square(), set, options.keepdim) / freedom;
}

// A root's slope is infinite at 0, where PyTorch's gradient is 0. Detouring round it gives that too.
Tensor root(const Tensor& x, double degree) {
  const Tensor zero = x == 0;
  Tensor safe = where(zero, 1, x);
  return where(zero, 0, degree == 2 ? std::move(safe).sqrt() : pow(std::move(safe), 1 / degree));
}

// The largest element over some dimensions, as the mean of those that equal it, so that they share the gradient.
Tensor largest(const Tensor& x, DimSet set, bool keepdim) {
  Tensor peak = x.detach();
  for (int d = 0; d < x.dim(); ++d) {
    if (set[d]) peak = peak.max(d, {.keepdim = true}).values;
  }
  const Tensor winners = (x == peak) | x.isnan();
  return summed(where(winners, x, 0), set, keepdim) / summed(winners, set, keepdim);
}

Tensor running_sum(const Tensor& x, int dim, bool backwards) {
  Op op("cumsum", {&x});
  Tensor sums = detail::allocate(op.name(), x.sizes(), x);
  if (sums.numel() > 0) {
    const Tensor in = detail::dense(op.name(), x);
    detail::launch(op.name(), x.device(), &kernels::Backend::scan,
                   kernels::Scan{x.dtype(), detail::axis_of(x.sizes(), dim), backwards, address(sums), address(in)});
  }
  return op.finish(std::move(sums),
                   [dim, backwards](Backward& pass) { pass.give(0, running_sum(pass.grad(), dim, !backwards)); });
}

Tensor normalised(const char* name, const Tensor& x, std::int64_t dim, bool log) {
  detail::check_floating(name, x);
  const int d = detail::wrap_dim(name, dim, x.dim());
  Op op(name, {&x});
  Tensor y = detail::allocate(name, x.sizes(), x);
  if (y.numel() > 0) {
    const Tensor in = detail::dense(name, x);
    detail::launch(name, x.device(), &kernels::Backend::softmax,
                   kernels::Softmax{x.dtype(), detail::axis_of(x.sizes(), d), log, address(y), address(in)});
  }
  op.save_output(0, y);
  return op.finish(std::move(y), [d, log](Backward& pass) {
    pass.give(0, detail::softmax_gradient(pass.take_grad(), pass.saved(0), d, log));
  });
}

}  // namespace

Tensor detail::softmax_gradient(Tensor gradient, const Tensor& y, int dim, bool log) {
  if (is_grad_enabled() || y.numel() == 0) {
    const Tensor total = (log ? gradient : gradient * y).sum(dim, {.keepdim = true});
    return log ? std::move(gradient) - y.exp() * total : (std::move(gradient) - total) * y;
  }
  const char* name = "softmax_backward";
  gradient = dense(name, gradient);
  Tensor result = is_reusable(gradient) ? gradient : allocate(name, y.sizes(), y);
  launch(name, y.device(), &Backend::softmax_backward,
         kernels::SoftmaxBackward{y.dtype(), axis_of(y.sizes(), dim), log, address(result), address(gradient),
                                  address(y)});
  return result;
}

Tensor detail::sum_to(Tensor gradient, const Dims& sizes) {
  DimSet set;
  const Dims& from = shape(gradient);
  for (int d = 0, lead = from.size() - sizes.size(); d < from.size(); ++d) {
    set[d] = from[d] != (d < lead ? 1 : sizes[d - lead]);
  }
  if (set.any()) gradient = summed(gradient, set, true);
  return gradient.reshape(sizes);
}

Tensor Tensor::sum(const Dims& dims, const ReduceOptions& options) const {
  return summed(*this, dims_to_reduce("sum", *this, dims), options.keepdim);
}

Tensor Tensor::mean(const Dims& dims, const ReduceOptions& options) const {
  if (!is_floating_point(impl(*this, "mean").dtype)) {
    detail::fail("mean", "expected an f32 or f64 tensor, got {}. Convert it with to(DType::f32)", dtype());
  }
  const DimSet set = dims_to_reduce("mean", *this, dims);
  return summed(*this, set, options.keepdim) / reduced_count(*this, set);
}

Tensor Tensor::var(const Dims& dims, const VarianceOptions& options) const {
  return variance("var", *this, dims, options);
}

Tensor Tensor::std(const Dims& dims, const VarianceOptions& options) const {
  return root(variance("std", *this, dims, options), 2);
}

Tensor Tensor::norm(double p, const Dims& dims, const ReduceOptions& options) const {
  detail::check_floating("norm", *this);
  const DimSet set = dims_to_reduce("norm", *this, dims);
  if (!(p >= 1)) detail::fail("norm", "expected p of 1 or more, got {}", p);
  if (p == 1) return summed(abs(), set, options.keepdim);
  if (!std::isinf(p)) return root(summed(p == 2 ? square() : abs().pow(p), set, options.keepdim), p);
  if (reduced_count(*this, set) == 0)
    detail::fail("norm", "expected elements to take the largest of, got shape {}", sizes());
  return largest(abs(), set, options.keepdim);
}

Tensor Tensor::any(const Dims& dims, const ReduceOptions& options) const {
  const DimSet set = dims_to_reduce("any", *this, dims);
  return summed(detach().to(DType::boolean), set, options.keepdim) > 0;
}

Tensor Tensor::all(const Dims& dims, const ReduceOptions& options) const {
  const DimSet set = dims_to_reduce("all", *this, dims);
  return summed(~detach().to(DType::boolean), set, options.keepdim) == 0;
}

Tensor Tensor::cumsum(std::int64_t dim) const {
  const int d = detail::wrap_dim("cumsum", dim, impl(*this, "cumsum").layout.sizes.size());
  return running_sum(detail::as_numbers(*this), d, false);
}

Tensor Tensor::softmax(std::int64_t dim) const { return normalised("softmax", *this, dim, false); }
Tensor Tensor::log_softmax(std::int64_t dim) const { return normalised("log_softmax", *this, dim, true); }

}  // namespace tally
