// Masks: making them, combining them, and filling by them. A mask is i64, and anything but zero is true.
#include "tally/engine/ops/map.h"
#include "tally/engine/ops/ops.h"
#include "tally/engine/tensor/checks.h"

namespace tally {
namespace {

void check_mask(const char* name, const Tensor& mask, const Tensor& other) {
  detail::check_same_device(name, mask, other);
  detail::broadcast_shapes(name, mask.sizes(), other.sizes());
  if (mask.dtype() != DType::i64) detail::fail(name, "expected an i64 mask, got {}", mask.dtype());
}

// How many of the two masks are true.
Tensor votes(const char* name, const Tensor& a, const Tensor& b) {
  check_mask(name, a, b);
  check_mask(name, b, a);
  return (a != 0) + (b != 0);
}

Tensor triangle(const char* name, const Tensor& x, std::int64_t diagonal, bool lower) {
  if (detail::impl(x, name).layout.sizes.size() < 2) {
    detail::fail(name, "expected 2 dimensions or more, got shape {}", x.sizes());
  }
  if (x.numel() == 0) return x.clone();
  const TensorOptions there = {.device = x.device()};
  const Tensor diagonals = arange(x.size(-1), there) - arange(x.size(-2), there).unsqueeze(1);
  return where(lower ? diagonals <= diagonal : diagonals >= diagonal, x, 0);
}

}  // namespace

Tensor operator&(const Tensor& a, const Tensor& b) {
  return votes("and", a, b) == 2;
}

Tensor operator|(const Tensor& a, const Tensor& b) {
  return votes("or", a, b) > 0;
}

Tensor Tensor::isnan() const {
  detail::impl(*this, "isnan");
  return *this != *this;
}

Tensor Tensor::masked_fill(const Tensor& mask, Operand value) const {
  check_mask("masked_fill", mask, *this);
  detail::cast("masked_fill", value, dtype());
  if (detail::is_number(value)) return where(mask, full({}, value, options()), *this);
  detail::check_same_device("masked_fill", *this, detail::Access::tensor(value));
  detail::check_sizes("masked_fill", "a value", detail::Access::tensor(value), {});
  return where(mask, std::move(value), *this);
}

Tensor Tensor::tril(std::int64_t diagonal) const { return triangle("tril", *this, diagonal, true); }
Tensor Tensor::triu(std::int64_t diagonal) const { return triangle("triu", *this, diagonal, false); }

}  // namespace tally
