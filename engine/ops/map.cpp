#include "tally/engine/ops/map.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "tally/engine/tensor/checks.h"

namespace tally::detail {
namespace {

enum MapSlot { slot_a, slot_b, slot_y };

// A value of a higher kind does not fit in a type of a lower one, however wide.
int kind_of(DType dtype) { return is_floating_point(dtype) ? 2 : dtype == DType::i64 ? 1 : 0; }

// For operands of a type that the formula does not take.
[[gnu::cold, gnu::noinline]] DType substitute_type(const Rule& rule, DType dtype) {
  if (is_floating_point(dtype)) fail(rule.name, "expected bool or i64, got {}", dtype);
  if (kernels::takes(rule.formula, DType::i64)) {
    fail(rule.name, "expected numbers, got bool. Combine masks with ~, &, | and ^, or convert with to(DType::i64)");
  }
  return DType::f32;
}

DType computing_type(const Rule& rule, const Operand& a, const Operand& b) {
  const DType dtype = promoted_type(rule.name, a, b);
  return kernels::takes(rule.formula, dtype) ? dtype : substitute_type(rule, dtype);
}

int needs_of(const Rule& rule, const Op& op) {
  return (op.wants(0) ? rule.by_a.needs : 0) | (op.wants(1) ? rule.by_b.needs : 0);
}

struct MapDerivative {
  const Rule* rule;
  double c;
  double number;  // the operand that is no tensor
  int number_at;  // its place, or -1

  [[gnu::flatten]] void operator()(Backward& pass) const {
    const bool wants_a = pass.wants(0) && rule->by_a.compute, wants_b = pass.wants(1) && rule->by_b.compute;
    const int used = (wants_a ? rule->by_a.needs : 0) | (wants_b ? rule->by_b.needs : 0);
    const auto saved = [&](int need, int slot) { return used & need ? pass.take_saved(slot) : Tensor(); };
    Terms terms(saved(Partial::a, slot_a), saved(Partial::b, slot_b), saved(Partial::y, slot_y), c);
    if (number_at >= 0) (number_at == 0 ? terms.a : terms.b) = number;
    // The last partial is given the gradient to keep, so that it can reuse the buffer.
    if (wants_b) {
      terms.g = wants_a ? pass.grad() : pass.take_grad();
      pass.give(1, rule->by_b.compute(terms));
    }
    if (wants_a) {
      terms.g = pass.take_grad();
      pass.give(0, rule->by_a.compute(terms));
    }
  }
};

// Saves the operands that the wanted partials need, computes into the tensor that `choose_output` then gives, and
// records the node.
template <class ChooseOutput>
void evaluate(const Rule& rule, Op& op, const Operand& a, const Operand& b, double c, ChooseOutput choose_output) {
  const Operand constant = c;
  const bool unary = !is_number(b) && !Access::tensor(b).defined();
  const auto compute = [&](const Tensor& y) {
    launch_map(rule.name, rule.formula, y, {&a, unary ? &a : &b, &constant});
  };
  if (!op.recording()) return compute(choose_output());

  const int needs = needs_of(rule, op);
  if (needs & Partial::a) op.save(slot_a, Access::tensor(a));
  if (needs & Partial::b) op.save(slot_b, Access::tensor(b));
  if (!(op.wants(0) && rule.by_a.compute) && !(op.wants(1) && rule.by_b.compute)) op.set_zero_derivative();
  const Tensor& y = choose_output();
  if (needs & Partial::y) op.save_output(slot_y, y);
  const int number_at = is_number(a) ? 0 : is_number(b) ? 1 : -1;
  const Ref<Node> node = op.node_for(MapDerivative{&rule, c, Access::number(number_at == 0 ? a : b).real, number_at});
  compute(y);
  op.attach(node, {&y, 1});
}

// Readies a reusable operand's tensor object to serve as a result. It cannot if hooks or a .grad() belong to it.
bool recycle(const Tensor& operand) {
  TensorImpl& self = impl(operand);
  if (self.grad.defined() || self.frozen || (self.edge.node && self.edge.node->listeners())) return false;
  self.edge.node.reset();
  self.view = {};
  return true;
}

// Flattened, like the derivative: on a small tensor, calls to a handle's tiny members cost more than the arithmetic.
[[gnu::flatten]] Tensor map_fresh(const Rule& rule, Operand& a, Operand& b, double c, DType dtype) {
  cast(rule.name, a, dtype);
  cast(rule.name, b, dtype);
  Tensor &ta = Access::tensor(a), &tb = Access::tensor(b);
  const bool both = ta.defined() && tb.defined();
  if (both && impl(ta).device() != impl(tb).device()) check_same_device(rule.name, ta, tb);
  const Tensor& any = ta.defined() ? ta : tb;
  std::optional<Dims> broadcast;
  if (both && shape(ta) != shape(tb)) broadcast = broadcast_shapes(rule.name, shape(ta), shape(tb));
  const Dims& sizes = broadcast ? *broadcast : shape(any);

  Op op(rule.name, {&ta, &tb});
  Tensor result, *recycled = nullptr;
  evaluate(rule, op, a, b, c, [&]() -> const Tensor& {
    // Saving an operand has given its storage a second owner, so it is not reusable.
    for (Tensor* operand : {&ta, &tb}) {
      if (!operand->defined() || !is_reusable(*operand) || (broadcast && shape(*operand) != sizes)) continue;
      return recycle(*operand) ? *(recycled = operand) : result = alias(*operand);
    }
    return result = allocate(rule.name, sizes, any);
  });
  if (recycled) result = std::move(*recycled);
  // Arguments live to the end of the caller's expression, where they would keep the result from being reusable.
  for (Tensor* operand : {&ta, &tb}) *operand = Tensor();
  return result;
}

const Tensor& map_into(const Rule& rule, const Tensor& target, Operand& b, DType dtype) {
  if (kind_of(dtype) > kind_of(target.dtype())) {
    fail(rule.name, "expected {} tensor to hold the {} result in place, got {}",
         is_floating_point(dtype) ? "a floating-point" : "an i64", dtype, target.dtype());
  }
  cast(rule.name, b, target.dtype());
  Tensor& other = Access::tensor(b);
  if (other.defined()) {
    check_same_device(rule.name, target, other);
    if (!broadcasts_to(shape(other), shape(target))) {
      fail(rule.name, "expected an operand that broadcasts to {} in place, got {}", shape(target), shape(other));
    }
  }
  Op op(rule.name, {&target, &other});
  op.check_writable(target);

  // Whatever the write would spoil before it is read, now or in backward, is copied first.
  const int needs = needs_of(rule, op);
  if (other.defined() && shares_memory(target, other) &&
      (needs & Partial::b || impl(other).layout != impl(target).layout)) {
    other = other.clone();
  }
  evaluate(rule, op, needs & Partial::a ? target.clone() : target, b, 0, [&]() -> const Tensor& {
    op.wrote(target);
    return target;
  });
  return target;
}

}  // namespace

Tensor map(const Rule& rule, Operand&& a, Operand&& b, double c) {
  return map_fresh(rule, a, b, c, computing_type(rule, a, b));
}

Tensor map(const Rule& rule, Operand&& x) {
  Operand none = Tensor();
  return map_fresh(rule, x, none, 0, computing_type(rule, x, x));
}

const Tensor& map_in_place(const Rule& rule, const Tensor& target, Operand b) {
  return map_into(rule, target, b, computing_type(rule, target, b));
}

const Tensor& map_in_place(const Rule& rule, const Tensor& target) {
  Operand none = Tensor();
  return map_into(rule, target, none, computing_type(rule, target, target));
}

DType promoted_type(const char* operation, const Operand& a, const Operand& b) {
  if (is_number(a) && is_number(b)) fail(operation, "expected at least one tensor, got two numbers");
  // The higher kind wins. Then a tensor with dimensions beats a scalar, which beats a number. Then the wider wins.
  const auto type_and_priority = [&](const Operand& operand) {
    if (const auto& number = Access::number(operand); number.dtype) {
      return std::pair(is_floating_point(*number.dtype) ? DType::f32 : *number.dtype, 0);
    }
    const TensorImpl& tensor = impl(Access::tensor(operand), operation);
    return std::pair(tensor.dtype, tensor.layout.sizes.empty() ? 1 : 2);
  };
  const auto [type_a, priority_a] = type_and_priority(a);
  const auto [type_b, priority_b] = type_and_priority(b);
  if (type_a == type_b) return type_a;
  if (kind_of(type_a) != kind_of(type_b) || priority_a == priority_b) {
    return promote_types(type_a, type_b);
  }
  return priority_a > priority_b ? type_a : type_b;
}

void cast(const char* operation, Operand& operand, DType dtype) {
  Tensor& tensor = Access::tensor(operand);
  if (tensor.defined() && impl(tensor).dtype != dtype) tensor = tensor.to(dtype);
  auto& number = Access::number(operand);
  if (is_floating_point(dtype) || number.dtype != DType::f64) return;
  if (dtype == DType::i64 && !(std::abs(number.real) < 0x1p63)) {
    fail(operation, "expected a value that fits i64, got {}", number.real);
  }
  number.integer = dtype == DType::i64 ? static_cast<Index>(number.real) : number.real != 0;
}

void launch_map(const char* operation, Formula formula, const Tensor& out,
                std::initializer_list<const Operand*> inputs) {
  const TensorImpl& y = impl(out);
  const Dims& sizes = y.layout.sizes;
  if (std::ranges::count(sizes, 0) > 0) return;
  Index strides[3][Dims::capacity];  // not Dims, which would be cleared on every call
  const auto source = [&](std::size_t i) -> kernels::Source {
    if (i >= inputs.size()) return {};
    const Operand& input = *inputs.begin()[i];
    if (is_number(input)) return {.real = Access::number(input).real, .integer = Access::number(input).integer};
    const TensorImpl& x = impl(Access::tensor(input));
    if (x.layout.sizes == sizes) return {x.data(), x.layout.strides.begin()};
    std::ranges::copy(broadcast_strides(x.layout, sizes), strides[i]);
    return {x.data(), strides[i]};
  };
  launch(operation, y.device(), &Backend::map,
         kernels::Map{formula,
                      y.dtype,
                      sizes.size(),
                      sizes.begin(),
                      y.data(),
                      y.layout.strides.begin(),
                      {source(0), source(1), source(2)}});
}

bool shares_memory(const Tensor& a, const Tensor& b) {
  return a.device() == b.device() && impl(a).storage->data() == impl(b).storage->data();
}

}  // namespace tally::detail
