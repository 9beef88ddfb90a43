// Masks: making them, combining them, and filling by them. A mask is bool, or i64 with anything but zero as true.
#include "tally/engine/ops/map.h"
#include "tally/engine/ops/ops.h"
#include "tally/engine/tensor/checks.h"

namespace tally {
namespace {

using detail::map;
using detail::map_in_place;

constexpr detail::Rule bitwise_and = {"and", kernels::Formula::bitwise_and};
constexpr detail::Rule bitwise_or = {"or", kernels::Formula::bitwise_or};
constexpr detail::Rule bitwise_xor = {"xor", kernels::Formula::bitwise_xor};
constexpr detail::Rule bitwise_not = {"not", kernels::Formula::bitwise_not};

// Also gives the value the type of x.
void check_fill(const char* name, const Tensor& x, const Tensor& mask, Operand& value) {
  detail::check_same_device(name, mask, x);
  detail::broadcast_shapes(name, mask.sizes(), x.sizes());
  if (is_floating_point(mask.dtype())) detail::fail(name, "expected a bool or i64 mask, got {}", mask.dtype());
  detail::cast(name, value, x.dtype());
  if (detail::is_number(value)) return;
  detail::check_same_device(name, x, detail::Access::tensor(value));
  detail::check_sizes(name, "a value", detail::Access::tensor(value), {});
}

Tensor triangle(const char* name, const Tensor& x, std::int64_t diagonal, bool lower) {
  if (detail::impl(x, name).layout.sizes.size() < 2) {
    detail::fail(name, "expected 2 dimensions or more, got shape {}", x.sizes());
  }
  if (x.numel() == 0) return x.clone();
  // The mask is made in the type of x if that can hold the positions, which saves converting it.
  const std::int64_t rows = x.size(-2), columns = x.size(-1), shift = std::clamp(diagonal, -rows, columns);
  const bool fits = x.dtype() != DType::boolean && rows + columns < 1 << 24;
  const TensorOptions there = {fits ? x.dtype() : DType::i64, x.device()};
  const Tensor across = arange(columns, there), down = arange(shift, shift + rows, 1, there).unsqueeze(1);
  Tensor result = map({name, kernels::Formula::less_equal}, lower ? across : down, lower ? down : across);
  if (result.sizes() != x.sizes() || !fits)
    result = detail::copy_of(name, result.expand(x.sizes()), x.dtype(), x.device());
  detail::Op op(name, {&x});
  const Operand mask = result, values = x, zero = 0;
  detail::launch_map(name, kernels::Formula::where, result, {&mask, &values, &zero});
  return op.finish(std::move(result),
                   [=](detail::Backward& pass) { pass.give(0, triangle(name, pass.grad(), diagonal, lower)); });
}

}  // namespace

Tensor operator&(Operand a, Operand b) { return map(bitwise_and, std::move(a), std::move(b)); }
Tensor operator|(Operand a, Operand b) { return map(bitwise_or, std::move(a), std::move(b)); }
Tensor operator^(Operand a, Operand b) { return map(bitwise_xor, std::move(a), std::move(b)); }
Tensor operator~(Tensor x) { return map(bitwise_not, std::move(x)); }
Tensor operator&=(const Tensor& a, Operand b) { return map_in_place(bitwise_and, a, std::move(b)); }
Tensor operator|=(const Tensor& a, Operand b) { return map_in_place(bitwise_or, a, std::move(b)); }
Tensor operator^=(const Tensor& a, Operand b) { return map_in_place(bitwise_xor, a, std::move(b)); }

Tensor Tensor::isnan() const {
  detail::impl(*this, "isnan");
  return *this != *this;
}

Tensor Tensor::masked_fill(const Tensor& mask, Operand value) const {
  check_fill("masked_fill", *this, mask, value);
  if (detail::is_number(value)) value = full({}, value, options());
  return where(mask, std::move(value), *this);
}

Tensor Tensor::masked_fill_(const Tensor& mask, Operand value) const {
  const char* name = "masked_fill_";
  check_fill(name, *this, mask, value);
  if (!detail::broadcasts_to(mask.sizes(), sizes())) {
    detail::fail(name, "expected a mask that broadcasts to {} in place, got {}", sizes(), mask.sizes());
  }
  Tensor& filling = detail::Access::tensor(value);
  if (filling.defined() && detail::shares_memory(*this, filling)) filling = filling.clone();
  const Operand chosen = detail::copy_of(name, mask, dtype(), device()), old = *this;

  detail::Op op(name, {this, &filling});
  op.check_writable(*this);
  op.save(0, detail::Access::tensor(chosen));
  const auto node = op.node_for([](detail::Backward& pass) {
    if (pass.wants(0)) pass.give(0, where(pass.saved(0), 0, pass.grad()));
    if (pass.wants(1)) pass.give(1, where(pass.saved(0), pass.grad(), 0));
  });
  detail::launch_map(name, kernels::Formula::where, *this, {&chosen, &value, &old});
  op.wrote(*this);
  if (node) op.attach(node, {this, 1});
  return *this;
}

Tensor Tensor::tril(std::int64_t diagonal) const { return triangle("tril", *this, diagonal, true); }
Tensor Tensor::triu(std::int64_t diagonal) const { return triangle("triu", *this, diagonal, false); }

}  // namespace tally
