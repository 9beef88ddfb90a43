// The largest and smallest elements: one kernel finds where they are, and a gather reads them.
#include "tally/engine/ops/index.h"
#include "tally/engine/ops/map.h"
#include "tally/engine/ops/ops.h"

namespace tally {
namespace {

using detail::fail;
using detail::impl;

struct Search {
  const char* name;
  bool largest;
  std::int64_t k = 1;
  bool keepdim = true;
  bool nan_first = true;
};

Tensor positions(const Search& search, const Tensor& x, std::int64_t dim) {
  Dims sizes = impl(x, search.name).layout.sizes;
  const int d = detail::wrap_dim(search.name, dim, sizes.size());
  const kernels::Axis axis = detail::axis_of(sizes, d);
  if (search.k < 0) fail(search.name, "expected k of 0 or more, got {}", search.k);
  if (search.k == 0 && sizes.empty()) fail(search.name, "expected k of 1 for a scalar, got 0");
  if (search.k > axis.length) {
    fail(search.name, "expected {} or more elements in dimension {}, got shape {}", search.k, d, sizes);
  }
  if (!sizes.empty()) sizes[d] = search.k;
  if (!sizes.empty() && !search.keepdim) sizes.erase(d);
  Tensor indices = detail::allocate(search.name, sizes, DType::i64, x.device());
  if (indices.numel() == 0) return indices;
  const Tensor in = detail::dense(search.name, detail::as_numbers(x));
  detail::launch(search.name, x.device(), &kernels::Backend::top_k,
                 kernels::TopK{in.dtype(), axis, search.k, search.largest, search.nan_first,
                               static_cast<kernels::Index*>(detail::address(indices)), detail::address(in)});
  return indices;
}

ValuesAndIndices best(const Search& search, const Tensor& x, std::int64_t dim) {
  const Tensor indices = positions(search, x, dim);
  const kernels::Axis axis = detail::axis_of(x.sizes(), detail::wrap_dim(search.name, dim, x.dim()));
  return {detail::gather(search.name, x, indices, detail::Lookup::each(axis, search.k), indices.sizes()), indices};
}

Tensor best_position(const char* name, bool largest, const Tensor& x, std::optional<std::int64_t> dim, bool keepdim) {
  if (dim) return positions({.name = name, .largest = largest, .keepdim = keepdim}, x, *dim);
  Dims sizes = impl(x, name).layout.sizes;
  std::fill(sizes.begin(), sizes.end(), 1);
  const Tensor flat = positions({name, largest}, x.detach().flatten(), 0);
  return detail::alias(flat, detail::Layout::dense(keepdim ? sizes : Dims()));
}

// Over the whole tensor, ties share the gradient.
Tensor best_of_all(const char* name, bool largest, const Tensor& x) {
  detail::Op op(name, {&x});
  const Tensor flat = detail::alias(x, impl(x, name).layout).flatten();
  Tensor value = best({.name = name, .largest = largest, .keepdim = false}, flat, 0).values;
  op.save(0, x);
  op.save_output(1, value);
  return op.finish(std::move(value), [](detail::Backward& pass) {
    const Tensor in = pass.saved(0), winners = (in == pass.saved(1)) | in.isnan();
    pass.give(0, pass.grad() / winners.sum() * winners);
  });
}

}  // namespace

Tensor Tensor::max() const { return best_of_all("max", true, *this); }
Tensor Tensor::min() const { return best_of_all("min", false, *this); }

ValuesAndIndices Tensor::max(std::int64_t dim, const ReduceOptions& options) const {
  return best({.name = "max", .largest = true, .keepdim = options.keepdim}, *this, dim);
}

ValuesAndIndices Tensor::min(std::int64_t dim, const ReduceOptions& options) const {
  return best({.name = "min", .largest = false, .keepdim = options.keepdim}, *this, dim);
}

Tensor Tensor::argmax(std::optional<std::int64_t> dim, const ReduceOptions& options) const {
  return best_position("argmax", true, *this, dim, options.keepdim);
}

Tensor Tensor::argmin(std::optional<std::int64_t> dim, const ReduceOptions& options) const {
  return best_position("argmin", false, *this, dim, options.keepdim);
}

ValuesAndIndices Tensor::topk(std::int64_t k, const TopKOptions& options) const {
  return best({.name = "topk", .largest = options.largest, .k = k, .nan_first = false}, *this, options.dim);
}

ValuesAndIndices Tensor::sort(const SortOptions& options) const {
  const Dims& all = impl(*this, "sort").layout.sizes;
  const std::int64_t length = detail::axis_of(all, detail::wrap_dim("sort", options.dim, all.size())).length;
  return best({.name = "sort", .largest = options.descending, .k = length, .nan_first = false}, *this, options.dim);
}

}  // namespace tally
