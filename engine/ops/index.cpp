#include "tally/engine/ops/index.h"

#include "tally/engine/ops/map.h"
#include "tally/engine/ops/ops.h"
#include "tally/engine/tensor/checks.h"

namespace tally {
namespace detail {
namespace {

template <class Kernel>
void launch_indexed(const char* name, Kernel kernel, const Tensor& out, const Tensor& in, const Tensor& index,
                    const Lookup& lookup, const Tensor& weights = {}) {
  if (lookup.axis.outer * lookup.count * lookup.axis.inner == 0) return;
  const Tensor values = dense(name, in), places = dense(name, index);
  launch(name, in.device(), kernel,
         kernels::Indexed{in.dtype(), lookup.axis, lookup.count, static_cast<const Index*>(address(places)),
                          lookup.index_strides, lookup.ignored.has_value(), lookup.ignored.value_or(0), address(out),
                          address(values), address(weights)});
}

Tensor scatter_add(const Tensor& gathered, const Tensor& index, const Lookup& lookup, const Dims& table_sizes,
                   const Tensor& weights) {
  Op op("scatter_add", {&gathered});
  op.save(0, index);
  op.save(1, weights);
  const bool nothing = gathered.numel() == 0 || product(table_sizes) == 0;
  Tensor table = nothing ? zeros(table_sizes, gathered.options()) : allocate(op.name(), table_sizes, gathered);
  launch_indexed(op.name(), nothing ? &Backend::scatter_add : &Backend::scatter, table, gathered, index, lookup,
                 weights);
  return op.finish(std::move(table), [lookup](Backward& pass) {
    pass.give(0, gather("gather", pass.grad(), pass.saved(0), lookup, pass.input(0).sizes, pass.saved(1)));
  });
}

// The part of `table` that lies within `sizes`, outside dimension `dim`.
Tensor corner(Tensor table, const Dims& sizes, int dim) {
  for (int d = 0; d < sizes.size(); ++d) {
    if (d != dim && sizes[d] < table.size(d)) table = table.narrow(d, 0, sizes[d]);
  }
  return table;
}

void check_within(const char* name, const Tensor& index, const Tensor& table, int dim) {
  for (int d = 0; d < std::max(table.dim(), index.dim()); ++d) {
    if (index.dim() != table.dim() || (d != dim && index.size(d) > table.size(d))) {
      fail(name, "expected an index within {} outside dimension {}, got shape {}", table.sizes(), dim, index.sizes());
    }
  }
}

// Gives the dimension that the list of indices is for.
int check_list(const char* name, const Tensor& table, Index dim, const Tensor& index) {
  check_index(name, table, index);
  if (table.dim() == 0 || index.dim() > 1) {
    fail(name, "expected a tensor with a dimension and a list of indices, got shapes {} and {}", table.sizes(),
         index.sizes());
  }
  return wrap_dim(name, dim, table.dim());
}

// For each of the values that a put writes, whether it stays: an equal index later on overwrites it.
Tensor last_written(const char* name, const Tensor& index, const Lookup& lookup, const Dims& sizes) {
  const Tensor numbers = arange(product(sizes), {.device = index.device()}).view(sizes);
  const Tensor table = allocate(name, {lookup.axis.outer, lookup.axis.length, lookup.axis.inner}, numbers);
  launch_indexed(name, &Backend::put, table, numbers, index, lookup);
  return gather(name, table, index, lookup, sizes) == numbers;
}

}  // namespace

const Tensor& put(const char* name, const Tensor& target, int dim, Tensor index, const Lookup& lookup, Tensor values) {
  check_same_device(name, target, values);
  if (values.dtype() != target.dtype())
    fail(name, "expected a source of type {}, got {}", target.dtype(), values.dtype());
  for (Tensor* input : {&index, &values}) {
    if (shares_memory(target, *input)) *input = input->clone();
  }
  Op op(name, {&target, &values});
  op.check_writable(target);
  op.save(0, index);
  const auto node = op.node_for([name, dim, lookup, sizes = values.sizes()](Backward& pass) {
    Tensor g = pass.take_grad();
    const Tensor places = pass.saved(0);
    if (pass.wants(1)) {
      const Tensor stays = last_written(name, places, lookup, sizes);
      pass.give(1, where(stays, gather("gather", corner(g, sizes, dim), places, lookup, sizes), 0));
    }
    if (!pass.wants(0)) return;
    if (is_grad_enabled() || !is_reusable(g)) g = g.clone();
    put(name, g, dim, places, lookup, zeros(sizes, g.options()));  // what was overwritten had no effect
    pass.give(0, std::move(g));
  });
  const Tensor part = corner(alias(target), values.sizes(), dim), table = dense(name, part);
  launch_indexed(name, &Backend::put, table, values, index, lookup);
  if (!table.is_same(part)) copy_elements(name, part, table);
  op.wrote(target);
  if (node) op.attach(node, {&target, 1});
  return target;
}

Tensor gather(const char* operation, const Tensor& table, const Tensor& index, const Lookup& lookup, const Dims& sizes,
              const Tensor& weights) {
  Op op(operation, {&table});
  op.save(0, index);
  op.save(1, weights);
  Tensor gathered = allocate(operation, sizes, table);
  launch_indexed(operation, &Backend::gather, gathered, table, index, lookup, weights);
  return op.finish(std::move(gathered), [lookup](Backward& pass) { gather_backward(pass, lookup); });
}

void gather_backward(Backward& pass, const Lookup& lookup) {
  // A table that is read many times, as an embedding is, gets one gradient and not one for each reading.
  if (const Tensor total = pass.accumulator(0); total.defined()) {
    launch_indexed(pass.node().name, &Backend::scatter_add, total, pass.grad(), pass.saved(0), lookup, pass.saved(1));
  } else {
    pass.give(0, scatter_add(pass.grad(), pass.saved(0), lookup, pass.input(0).sizes, pass.saved(1)));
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

Tensor Tensor::gather(std::int64_t dim, const detail::Indices& indices) const {
  const Tensor& index = indices.tensor_;
  detail::check_index("gather", *this, index);
  const int d = detail::wrap_dim("gather", dim, this->dim());
  detail::check_within("gather", index, *this, d);
  const Tensor table = detail::corner(*this, index.sizes(), d);
  const Lookup lookup = Lookup::each(axis_of(table.sizes(), d), axis_of(index.sizes(), d).length);
  return indices.watch(detail::gather("gather", table, index, lookup, index.sizes()));
}

Tensor Tensor::index_select(std::int64_t dim, const detail::Indices& indices) const {
  const Tensor& index = indices.tensor_;
  const int d = detail::check_list("index_select", *this, dim, index);
  Dims result = sizes();
  result[d] = index.numel();
  return indices.watch(
      detail::gather("index_select", *this, index, Lookup::rows(axis_of(sizes(), d), index.numel()), result));
}

Tensor Tensor::scatter_(std::int64_t dim, const Tensor& index, Operand source) const {
  const char* name = "scatter_";
  detail::check_index(name, *this, index);
  const int d = detail::wrap_dim(name, dim, this->dim());
  detail::check_within(name, index, *this, d);
  if (detail::is_number(source)) {
    detail::cast(name, source, dtype());
    source = full(index.sizes(), source, options());
  }
  const Tensor& values = detail::Access::tensor(source);
  const Dims& available = detail::impl(values, name).layout.sizes;
  if (!std::ranges::equal(index.sizes(), available, std::less_equal())) {
    fail(name, "expected a source that covers the index {}, got shape {}", index.sizes(), available);
  }
  kernels::Axis axis = axis_of(index.sizes(), d);
  const std::int64_t count = std::exchange(axis.length, axis_of(sizes(), d).length);
  return detail::put(name, *this, d, index, Lookup::each(axis, count), detail::corner(values, index.sizes(), -1));
}

Tensor Tensor::index_copy_(std::int64_t dim, const Tensor& index, const Tensor& source) const {
  const char* name = "index_copy_";
  const int d = detail::check_list(name, *this, dim, index);
  Dims expected = sizes();
  expected[d] = index.numel();
  detail::check_sizes(name, "a source", source, expected);
  return detail::put(name, *this, d, index, Lookup::rows(axis_of(sizes(), d), index.numel()), source);
}

}  // namespace tally
