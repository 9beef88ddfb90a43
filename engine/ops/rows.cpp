// Rows by indices or by a mask: x[indices], the write to them, and embeddings.
#include "tally/engine/ops/index.h"
#include "tally/engine/ops/map.h"
#include "tally/engine/ops/ops.h"
#include "tally/engine/tensor/checks.h"

namespace tally {
namespace detail {
namespace {

// Some rows of a table, whose first few dimensions count as one.
struct Rows {
  Rows(const char* name, const Tensor& table, int leading, Tensor numbers)
      : index(std::move(numbers)),
        lookup(Lookup::rows({1, product(table.sizes(), 0, leading), product(table.sizes(), leading)}, index.numel())),
        sizes(index.sizes()) {
    if (sizes.size() + table.dim() - leading > Dims::capacity) {
      fail(name, "expected a result of at most {} dimensions, got shapes {} and {}", Dims::capacity, table.sizes(),
           sizes);
    }
    for (int d = leading; d < table.dim(); ++d) sizes.push_back(table.size(d));
  }

  Tensor index;
  Lookup lookup;
  Dims sizes;  // of the rows, arranged as the index is
};

void check_row_mask(const char* name, const Tensor& table, const Tensor& mask) {
  check_same_device(name, table, mask);
  if (mask.dim() > table.dim() || !std::equal(shape(mask).begin(), shape(mask).end(), shape(table).begin())) {
    fail(name, "expected a mask in the shape of the first dimensions of {}, got {}", table.sizes(), mask.sizes());
  }
}

// The size of the result depends on the values, so the host must read them in any case.
Tensor true_positions(const char* name, const Tensor& mask) {
  if (mask.device().type() == DeviceType::meta) {
    fail(name,
         "expected a mask with values, which decide the size of the result, got one on meta. where() and "
         "masked_fill() keep the size");
  }
  const Tensor on_host = dense(name, mask.to(Device()));
  const bool* flags = static_cast<const bool*>(address(on_host));
  std::vector<Index> positions;
  for (Index i = 0, count = mask.numel(); i < count; ++i) {
    if (flags[i]) positions.push_back(i);
  }
  return from_vector(positions, std::ssize(positions), {.device = mask.device()});
}

Rows rows_of(const char* name, const Tensor& table, const Tensor& indices) {
  if (impl(indices, name).dtype == DType::boolean) {
    check_row_mask(name, table, indices);
    return {name, table, indices.dim(), true_positions(name, indices)};
  }
  check_index(name, table, indices);
  if (table.dim() == 0) fail(name, "expected a tensor with a dimension, got a scalar");
  // One that is out of range stays as it was written, for the error.
  const Tensor from_end = (indices < 0) & (indices >= -table.size(0));
  return {name, table, 1, indices + from_end * table.size(0)};
}

}  // namespace
}  // namespace detail

Tensor embedding(const Tensor& indices, const Tensor& weight) {
  const char* name = "embedding";
  detail::check_index(name, weight, indices);
  if (weight.dim() != 2) detail::fail(name, "expected a weight of 2 dimensions, got shape {}", weight.sizes());
  const detail::Rows rows(name, weight, 1, indices);
  return detail::gather(name, weight, rows.index, rows.lookup, rows.sizes);
}

Tensor Tensor::operator[](const detail::Indices& indices) const {
  const detail::Rows rows = detail::rows_of("index", *this, indices.tensor_);
  return indices.watch(detail::gather("index", *this, rows.index, rows.lookup, rows.sizes));
}

Tensor Tensor::index_put_(const Tensor& indices, Operand values) const {
  const char* name = "index_put_";
  const DType own = detail::impl(*this, name).dtype;
  if (!detail::is_number(values) && !is_floating_point(own) && detail::promoted_type(name, *this, values) != own) {
    detail::fail(name, "expected values that {} can hold, got {}", own, detail::Access::tensor(values).dtype());
  }
  detail::cast(name, values, own);
  const Tensor source = detail::is_number(values) ? full({}, values, options()) : detail::Access::tensor(values);
  detail::check_same_device(name, *this, source);
  if (detail::impl(indices, name).dtype == DType::boolean && source.dim() == 0) {  // this needs no count of the rows
    detail::check_row_mask(name, *this, indices);
    Tensor mask = indices;
    while (mask.dim() < dim()) mask = mask.unsqueeze(-1);
    return masked_fill_(mask, source);
  }
  const detail::Rows rows = detail::rows_of(name, *this, indices);
  if (!detail::broadcasts_to(source.sizes(), rows.sizes)) {
    detail::fail(name, "expected values that broadcast to {}, got {}", rows.sizes, source.sizes());
  }
  return detail::put(name, *this, 0, rows.index, rows.lookup, source.expand(rows.sizes).flatten());
}

}  // namespace tally
