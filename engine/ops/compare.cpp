// Comparisons, and choosing by one.
#include <limits>

#include "tally/engine/ops/map.h"
#include "tally/engine/ops/ops.h"
#include "tally/engine/tensor/checks.h"

namespace tally {
namespace {

using detail::Access;
using kernels::Formula;

Tensor compare(const char* name, Formula formula, Operand a, Operand b, bool swapped = false) {
  const NoGrad no_grad;
  const Tensor &ta = Access::tensor(a), &tb = Access::tensor(b);
  if (swapped && ta.defined() && tb.defined()) {  // so that an error lists them as they were written
    detail::check_same_device(name, ta, tb);
    detail::broadcast_shapes(name, ta.sizes(), tb.sizes());
  }
  if (swapped) std::swap(a, b);
  return detail::map({name, formula}, std::move(a), std::move(b)).to(DType::boolean);
}

// where(), once the mask and both branches have one type, and broadcast to `sizes`.
Tensor choose(const Tensor& mask, const Operand& a, const Operand& b, const Dims& sizes) {
  detail::Op op("where", {&Access::tensor(a), &Access::tensor(b)});
  op.save(0, mask);
  Tensor result = detail::allocate("where", sizes, mask);
  const Operand chosen = mask;
  detail::launch_map("where", Formula::where, result, {&chosen, &a, &b});
  return op.finish(std::move(result), [](detail::Backward& pass) {
    if (pass.wants(0)) pass.give(0, choose(pass.saved(0), pass.grad(), 0, pass.grad().sizes()));
    if (pass.wants(1)) pass.give(1, choose(pass.saved(0), 0, pass.grad(), pass.grad().sizes()));
  });
}

bool all_true(const Tensor& flags) { return flags.sum().item<std::int64_t>() == flags.numel(); }

}  // namespace

Tensor operator==(Operand a, Operand b) { return compare("eq", Formula::equal, std::move(a), std::move(b)); }
Tensor operator!=(Operand a, Operand b) { return compare("ne", Formula::not_equal, std::move(a), std::move(b)); }
Tensor operator<(Operand a, Operand b) { return compare("lt", Formula::less, std::move(a), std::move(b)); }
Tensor operator<=(Operand a, Operand b) { return compare("le", Formula::less_equal, std::move(a), std::move(b)); }
Tensor operator>(Operand a, Operand b) { return compare("gt", Formula::less, std::move(a), std::move(b), true); }
Tensor operator>=(Operand a, Operand b) { return compare("ge", Formula::less_equal, std::move(a), std::move(b), true); }

Tensor where(const Tensor& condition, Operand a, Operand b) {
  Dims sizes = detail::impl(condition, "where").layout.sizes;
  if (detail::is_number(a) && detail::is_number(b)) {
    const DType both = detail::promote_types(*Access::number(a).dtype, *Access::number(b).dtype);
    const DType dtype = is_floating_point(both) ? DType::f32 : both;
    a = full({}, a, {.dtype = dtype, .device = condition.device()});
  }
  const DType dtype = detail::promoted_type("where", a, b);
  for (Operand* branch : {&a, &b}) {
    detail::cast("where", *branch, dtype);
    if (detail::is_number(*branch)) continue;
    detail::check_same_device("where", condition, Access::tensor(*branch));
    sizes = detail::broadcast_shapes("where", sizes, Access::tensor(*branch).sizes());
  }
  const Tensor mask = (is_floating_point(condition.dtype()) ? condition != 0 : condition).to(dtype);
  return choose(mask, a, b, sizes);
}

bool allclose(const Tensor& a, const Tensor& b, const AllcloseOptions& options) {
  detail::check_same_device("allclose", a, b);
  detail::broadcast_shapes("allclose", a.sizes(), b.sizes());
  const NoGrad no_grad;
  const Tensor gap = (detail::as_numbers(a) - b).abs();
  const Tensor finite = gap < std::numeric_limits<double>::infinity();
  return all_true((a == b) | (finite & (gap <= detail::as_numbers(b).abs() * options.rtol + options.atol)));
}

bool equal(const Tensor& a, const Tensor& b) {
  detail::check_same_device("equal", a, b);
  return a.sizes() == b.sizes() && all_true(a == b);
}

}  // namespace tally
