#include "tally/engine/ops/index.h"

#include "tally/engine/ops/ops.h"
#include "tally/engine/tensor/checks.h"

namespace tally {
namespace detail {
namespace {

template <class Kernel>
void launch_indexed(const char* name, Kernel kernel, const Tensor& out, const Tensor& in, const Tensor& index,
                    const Lookup& lookup) {
  if (lookup.axis.outer * lookup.count * lookup.axis.inner == 0) return;
  const Tensor values = dense(name, in), places = dense(name, index);
  launch(name, in.device(), kernel,
         kernels::Indexed{in.dtype(), lookup.axis, lookup.count, static_cast<const Index*>(address(places)),
                          lookup.index_strides, lookup.ignored.has_value(), lookup.ignored.value_or(0), address(out),
                          address(values)});
}

Tensor scatter_add(const Tensor& gathered, const Tensor& index, const Lookup& lookup, const Dims& table_sizes) {
  Op op("scatter_add", {&gathered});
  op.save(0, index);
  const bool nothing = gathered.numel() == 0 || product(table_sizes) == 0;
  Tensor table = nothing ? zeros(table_sizes, gathered.options()) : allocate(op.name(), table_sizes, gathered);
  launch_indexed(op.name(), nothing ? &Backend::scatter_add : &Backend::scatter, table, gathered, index, lookup);
  return op.finish(std::move(table), [lookup](Backward& pass) {
    pass.give(0, gather("gather", pass.grad(), pass.saved(0), lookup, pass.input(0).sizes));
  });
}

}  // namespace

Tensor gather(const char* operation, const Tensor& table, const Tensor& index, const Lookup& lookup,
              const Dims& sizes) {
  Op op(operation, {&table});
  op.save(0, index);
  Tensor gathered = allocate(operation, sizes, table);
  launch_indexed(operation, &Backend::gather, gathered, table, index, lookup);
  return op.finish(std::move(gathered), [lookup](Backward& pass) { gather_backward(pass, lookup); });
}

void gather_backward(Backward& pass, const Lookup& lookup) {
  // A table that is read many times, as an embedding is, gets one gradient and not one for each reading.
  if (const Tensor total = pass.accumulator(0); total.defined()) {
    launch_indexed(pass.node().name, &Backend::scatter_add, total, pass.grad(), pass.saved(0), lookup);
  } else {
    pass.give(0, scatter_add(pass.grad(), pass.saved(0), lookup, pass.input(0).sizes));
  }
}

void check_index(const char* operation, const Tensor& table, const Tensor& index) {
  check_same_device(operation, table, index);
  if (index.dtype() != DType::i64) fail(operation, "expected i64 indices, got {}", index.dtype());
}

}  // namespace detail

using detail::axis_of;
using detail::fail;
using detail::Lookup;

Tensor Tensor::gather(std::int64_t dim, const Tensor& index) const {
  detail::check_index("gather", *this, index);
  const int d = detail::wrap_dim("gather", dim, this->dim());
  Tensor table = *this;
  for (int other = 0; other < std::max(table.dim(), index.dim()); ++other) {
    if (index.dim() != table.dim() || (other != d && index.size(other) > size(other))) {
      fail("gather", "expected an index within {} outside dimension {}, got shape {}", sizes(), d, index.sizes());
    }
    if (other != d && index.size(other) < size(other)) table = table.narrow(other, 0, index.size(other));
  }
  const Lookup lookup = Lookup::each(axis_of(table.sizes(), d), axis_of(index.sizes(), d).length);
  return detail::gather("gather", table, index, lookup, index.sizes());
}

Tensor Tensor::index_select(std::int64_t dim, const Tensor& index) const {
  detail::check_index("index_select", *this, index);
  if (this->dim() == 0 || index.dim() > 1) {
    fail("index_select", "expected a tensor with a dimension and a list of indices, got shapes {} and {}", sizes(),
         index.sizes());
  }
  const int d = detail::wrap_dim("index_select", dim, this->dim());
  Dims result = sizes();
  result[d] = index.numel();
  return detail::gather("index_select", *this, index, Lookup::rows(axis_of(sizes(), d), index.numel()), result);
}

Tensor embedding(const Tensor& indices, const Tensor& weight) {
  detail::check_index("embedding", weight, indices);
  if (weight.dim() != 2) fail("embedding", "expected a weight of 2 dimensions, got shape {}", weight.sizes());
  Dims result = indices.sizes();
  result.push_back(weight.size(1));
  return detail::gather("embedding", weight, indices, Lookup::rows(axis_of(weight.sizes(), 0), indices.numel()),
                        result);
}

}  // namespace tally
