// Views: another layout on the same storage. None saves anything for backward, and nor does a write to a slice.
#include <algorithm>

#include "tally/engine/ops/map.h"
#include "tally/engine/ops/ops.h"
#include "tally/engine/tensor/checks.h"

namespace tally {
namespace {

using detail::Backward;
using detail::fail;
using detail::impl;
using detail::Index;
using detail::Layout;
using detail::Op;
using detail::wrap_dim;

template <class Derivative>
Tensor viewed(const char* name, const Tensor& base, const Layout& layout, Derivative derivative) {
  return Op(name, {&base}).finish(detail::view_of(base, layout), std::move(derivative));
}

// For views that keep the elements in their order.
Tensor regrouped(const char* name, const Tensor& base, const Layout& layout) {
  return viewed(name, base, layout,
                [](Backward& pass) { pass.give(0, pass.take_grad().reshape(pass.input(0).sizes)); });
}

// Fills in a size of -1.
Dims resolved(const char* name, const Tensor& tensor, const Dims& wanted) {
  const Index count = detail::product(impl(tensor, name).layout.sizes);
  Dims sizes = wanted;
  Index* open = std::find(sizes.begin(), sizes.end(), -1);
  if (open != sizes.end()) *open = 1;
  if (std::any_of(sizes.begin(), sizes.end(), [](Index size) { return size < 0; })) {
    fail(name, "expected sizes of 0 or more and at most one -1, got {}", wanted);
  }
  detail::check_shape(name, sizes);
  const Index known = detail::product(sizes);
  if (open != sizes.end() && known > 0) *open = count / known;
  if (detail::product(sizes) != count || (open != sizes.end() && known == 0)) {
    fail(name, "expected a shape for the {} elements of {}, got {}", count, tensor.sizes(), wanted);
  }
  return sizes;
}

int existing_dim(const char* name, const Tensor& tensor, Index dim) {
  const int rank = impl(tensor, name).layout.sizes.size();
  if (rank == 0) fail(name, "expected a tensor with a dimension, got a scalar");
  return wrap_dim(name, dim, rank);
}

// Evenly spaced positions along one dimension, or a single one that drops it.
struct Slice {
  int dim;
  Index start, length, step;
  bool drops_dim;

  Layout of(Layout layout) const {
    if (length > 0) layout.offset += start * layout.strides[dim];
    layout.sizes[dim] = length;
    if (length > 1) layout.strides[dim] *= step;
    if (drops_dim) {
      layout.sizes.erase(dim);
      layout.strides.erase(dim);
    }
    return layout;
  }
};

Slice stepping(const char* name, const Tensor& base, Index dim, Index start, Index end, Index step) {
  const int d = existing_dim(name, base, dim);
  if (step < 1) fail(name, "expected a step of 1 or more, got {}", step);
  const auto within = [count = base.size(d)](Index i) { return std::clamp<Index>(i < 0 ? i + count : i, 0, count); };
  const Index span = within(end) - within(start);
  return {d, within(start), span > 0 ? (span - 1) / step + 1 : 0, step, false};
}

Slice selecting(const char* name, const Tensor& base, Index dim, Index index) {
  const int d = existing_dim(name, base, dim);
  const Index count = base.size(d);
  if (index < -count || index >= count) {
    fail(name, "expected an index from {} to {} in dimension {}, got {}", -count, count - 1, d, index);
  }
  return {d, index < 0 ? index + count : index, 1, 1, true};
}

Tensor sliced(const char* name, const Tensor& base, const Slice& slice);

// The reverse of a slice: `part` in its place among zeros.
Tensor slice_backward(const Tensor& part, const Slice& slice, const Dims& sizes) {
  Op op("slice_backward", {&part});
  Tensor whole = zeros(sizes, part.options());
  detail::copy_elements(op.name(), detail::alias(whole, slice.of(impl(whole).layout)), part);
  return op.finish(std::move(whole), [slice](Backward& pass) { pass.give(0, sliced("slice", pass.grad(), slice)); });
}

Tensor sliced(const char* name, const Tensor& base, const Slice& slice) {
  return viewed(name, base, slice.of(impl(base).layout), [slice](Backward& pass) {
    if (const Tensor total = pass.accumulator(0); total.defined()) {
      detail::alias(total, slice.of(impl(total).layout)).add_(pass.grad());
    } else {
      pass.give(0, slice_backward(pass.grad(), slice, pass.input(0).sizes));
    }
  });
}

// The write is recorded on the whole target, which a view of the slice could not reach.
const Tensor& write_slice(const char* name, const Tensor& target, const Slice& slice, const Tensor& source) {
  detail::check_same_device(name, target, source);
  const Tensor part = detail::alias(target, slice.of(impl(target).layout));
  if (!detail::broadcasts_to(source.sizes(), part.sizes())) {
    fail(name, "expected a source that broadcasts to {}, got {}", part.sizes(), source.sizes());
  }
  Op op(name, {&target, &source});
  op.check_writable(target);
  const auto node = op.node_for([slice](Backward& pass) {
    Tensor g = pass.take_grad();
    if (pass.wants(1)) pass.give(1, sliced("slice", g, slice).clone());
    if (!pass.wants(0)) return;
    if (is_grad_enabled() || !detail::is_reusable(g)) g = g.clone();
    write_slice(pass.node().name, g, slice, zeros({}, g.options()));  // what was overwritten had no effect
    pass.give(0, std::move(g));
  });
  detail::copy_elements(name, part, detail::shares_memory(target, source) ? source.detach().clone() : source);
  op.wrote(target);
  if (node) op.attach(node, {&target, 1});
  return target;
}

// One node for all the pieces, so that backward joins their gradients once. An empty dimension gives `empties` of them.
Tensors split_along(const char* name, const Tensor& base, int dim, Index length, Index empties,
                    bool drops_dim = false) {
  Op op(name, {&base});
  const Layout& layout = impl(base).layout;
  Tensors pieces;
  for (Index start = 0; layout.sizes[dim] > 0 ? start < layout.sizes[dim] : std::ssize(pieces) < empties;) {
    const Slice slice = {dim, start, std::min(length, layout.sizes[dim] - start), 1, drops_dim};
    pieces.push_back(detail::view_of(base, slice.of(layout)));
    start += slice.length;
  }
  op.finish_all(pieces, [dim, drops_dim](Backward& pass) {
    Tensors grads;
    for (std::size_t i = 0; i < pass.node().outputs.size(); ++i) grads.push_back(pass.grad_or_zeros(i));
    pass.give(0, drops_dim ? stack(grads, dim) : cat(grads, dim));
  });
  return pieces;
}

}  // namespace

Tensor Tensor::detach() const { return detail::alias(*this, impl(*this, "detach").layout); }

Tensor Tensor::data() const {
  const detail::TensorImpl& self = impl(*this, "data");
  return detail::Access::wrap(make<detail::TensorImpl>(make<detail::Storage>(self.storage), self.layout, self.dtype));
}

Tensor Tensor::view(const Dims& sizes) const {
  const auto layout = detail::reshaped(impl(*this, "view").layout, resolved("view", *this, sizes));
  if (!layout) {
    fail("view", "expected strides that can be seen as {}, got shape {} with strides {}. reshape() copies if it must",
         sizes, this->sizes(), strides());
  }
  return regrouped("view", *this, *layout);
}

Tensor Tensor::view_as(const Tensor& other) const { return view(impl(other, "view_as").layout.sizes); }

Tensor Tensor::reshape(const Dims& sizes) const {
  const Dims wanted = resolved("reshape", *this, sizes);
  if (const auto layout = detail::reshaped(impl(*this).layout, wanted)) return regrouped("reshape", *this, *layout);
  return detail::unviewed(regrouped("reshape", clone(), Layout::dense(wanted)));
}

Tensor Tensor::flatten(std::int64_t start_dim, std::int64_t end_dim) const {
  const Dims& all = impl(*this, "flatten").layout.sizes;
  const int first = wrap_dim("flatten", start_dim, all.size()), last = wrap_dim("flatten", end_dim, all.size());
  if (first > last) fail("flatten", "expected start_dim at most end_dim, got {} and {}", start_dim, end_dim);
  Dims flat;
  for (int d = 0; d < all.size(); ++d) {
    if (d < first || d > last) flat.push_back(all[d]);
  }
  flat.insert(first, detail::product(all, first, last + 1));
  return reshape(flat);
}

Tensor Tensor::squeeze() const {
  Layout layout = impl(*this, "squeeze").layout;
  for (int d = layout.sizes.size() - 1; d >= 0; --d) {
    if (layout.sizes[d] == 1) layout = Slice{d, 0, 1, 1, true}.of(layout);
  }
  return regrouped("squeeze", *this, layout);
}

Tensor Tensor::squeeze(std::int64_t dim) const {
  const Layout& layout = impl(*this, "squeeze").layout;
  const int d = wrap_dim("squeeze", dim, layout.sizes.size());
  const bool single = d < layout.sizes.size() && layout.sizes[d] == 1;
  return regrouped("squeeze", *this, single ? Slice{d, 0, 1, 1, true}.of(layout) : layout);
}

Tensor Tensor::unsqueeze(std::int64_t dim) const {
  Layout layout = impl(*this, "unsqueeze").layout;
  const int rank = layout.sizes.size(), d = wrap_dim("unsqueeze", dim, rank + 1);
  if (rank == Dims::capacity) fail("unsqueeze", "expected fewer than {} dimensions, got shape {}", rank, layout.sizes);
  layout.strides.insert(d, d < rank ? layout.sizes[d] * layout.strides[d] : 1);
  layout.sizes.insert(d, 1);
  return regrouped("unsqueeze", *this, layout);
}

Tensor Tensor::permute(const Dims& order) const {
  const Layout& from = impl(*this, "permute").layout;
  const int rank = from.sizes.size();
  Layout layout = from;
  Dims inverse = from.sizes;
  unsigned used = 0;
  for (int d = 0; d < order.size() && order.size() == rank; ++d) {
    const int source = wrap_dim("permute", order[d], rank);
    layout.sizes[d] = from.sizes[source];
    layout.strides[d] = from.strides[source];
    inverse[source] = d;
    used |= 1U << source;
  }
  if (order.size() != rank || used + 1 != 1U << rank) {
    fail("permute", "expected each of the {} dimensions once, got {}", rank, order);
  }
  return viewed("permute", *this, layout, [inverse](Backward& pass) { pass.give(0, pass.grad().permute(inverse)); });
}

Tensor Tensor::transpose(std::int64_t dim0, std::int64_t dim1) const {
  Layout layout = impl(*this, "transpose").layout;
  const int a = wrap_dim("transpose", dim0, dim()), b = wrap_dim("transpose", dim1, dim());
  std::swap(layout.sizes[a], layout.sizes[b]);
  std::swap(layout.strides[a], layout.strides[b]);
  return viewed("transpose", *this, layout, [a, b](Backward& pass) { pass.give(0, pass.grad().transpose(a, b)); });
}

Tensor Tensor::t() const {
  if (impl(*this, "t").layout.sizes.size() > 2) fail("t", "expected at most 2 dimensions, got shape {}", sizes());
  return transpose(0, -1);
}

Tensor Tensor::expand(const Dims& sizes) const {
  const Layout& from = impl(*this, "expand").layout;
  Dims to = sizes;
  const int lead = to.size() - from.sizes.size();
  for (int d = lead; lead >= 0 && d < to.size(); ++d) {
    if (to[d] == -1) to[d] = from.sizes[d - lead];
  }
  detail::check_shape("expand", to);
  if (!detail::broadcasts_to(from.sizes, to)) {
    fail("expand", "expected a shape that {} broadcasts to, got {}", from.sizes, sizes);
  }
  return viewed("expand", *this, {to, detail::broadcast_strides(from, to), from.offset},
                [](Backward& pass) { pass.give(0, pass.take_grad()); });
}

Tensor Tensor::narrow(std::int64_t dim, std::int64_t start, std::int64_t length) const {
  const int d = existing_dim("narrow", *this, dim);
  const Index count = size(d), first = start < 0 ? start + count : start;
  if (first < 0 || length < 0 || length > count - first) {
    fail("narrow", "expected a range within the {} of dimension {}, got start {} and length {}", count, d, start,
         length);
  }
  return sliced("narrow", *this, {d, first, length, 1, false});
}

Tensor Tensor::slice(std::int64_t dim, std::int64_t start, std::int64_t end, std::int64_t step) const {
  return sliced("slice", *this, stepping("slice", *this, dim, start, end, step));
}

Tensor Tensor::select(std::int64_t dim, std::int64_t index) const {
  return sliced("select", *this, selecting("select", *this, dim, index));
}

Tensor Tensor::slice_scatter_(const Tensor& source, std::int64_t dim, std::int64_t start, std::int64_t end,
                              std::int64_t step) const {
  return write_slice("slice_scatter_", *this, stepping("slice_scatter_", *this, dim, start, end, step), source);
}

Tensor Tensor::select_scatter_(const Tensor& source, std::int64_t dim, std::int64_t index) const {
  return write_slice("select_scatter_", *this, selecting("select_scatter_", *this, dim, index), source);
}

Tensors Tensor::split(std::int64_t length, std::int64_t dim) const {
  if (length < 1) fail("split", "expected a length of 1 or more, got {}", length);
  return split_along("split", *this, existing_dim("split", *this, dim), length, 1);
}

Tensors Tensor::chunk(std::int64_t chunks, std::int64_t dim) const {
  if (chunks < 1) fail("chunk", "expected 1 chunk or more, got {}", chunks);
  const int d = existing_dim("chunk", *this, dim);
  return split_along("chunk", *this, d, (size(d) - 1) / chunks + 1, chunks);
}

Tensors Tensor::unbind(std::int64_t dim) const {
  return split_along("unbind", *this, existing_dim("unbind", *this, dim), 1, 0, true);
}

}  // namespace tally
