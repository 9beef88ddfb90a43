// The machinery under every element-wise operation: promotion, broadcasting, buffer reuse and recording.
#pragma once

#include <cstdint>

#include "tally/engine/autograd/op.h"

namespace tally::detail {

using kernels::Formula;

// What a partial derivative may use: the gradient, the operands, the result and the rule's constant.
struct Terms {
  // Braces would clear all of it first, which takes as long as a small operation's arithmetic.
  Terms(Tensor first, Tensor second, Tensor result, double constant)
      : a(std::move(first)), b(std::move(second)), y(std::move(result)), c(constant) {}

  Tensor g;
  Operand a, b;
  Tensor y;
  double c;

  const Tensor& x() const { return Access::tensor(a); }  // the operand of a unary rule
};

struct Partial {
  enum Needs : std::uint8_t { nothing = 0, a = 1, b = 2, y = 4 };
  int needs = nothing;                  // all that is saved for it
  Tensor (*compute)(Terms&) = nullptr;  // null where it is zero
};

struct Rule {
  const char* name;
  Formula formula;
  Partial by_a = {};
  Partial by_b = {};
};

Tensor map(const Rule& rule, Operand&& a, Operand&& b, double c = 0);
Tensor map(const Rule& rule, Operand&& x);  // x also stands in for b
const Tensor& map_in_place(const Rule& rule, const Tensor& target, Operand b);
const Tensor& map_in_place(const Rule& rule, const Tensor& target);

// The type in which two operands meet, by PyTorch's rule.
DType promoted_type(const char* operation, const Operand& a, const Operand& b);
// Converts a tensor differentiably, and a number exactly as the kernel will read it.
void cast(const char* operation, Operand& operand, DType dtype);
// out = formula(inputs...), unrecorded. The inputs have out's type and broadcast to its shape.
void launch_map(const char* operation, Formula formula, const Tensor& out,
                std::initializer_list<const Operand*> inputs);

// A bool tensor as i64, for kernels that count or rank. Any other stays as it is.
inline Tensor as_numbers(const Tensor& x) { return x.dtype() == DType::boolean ? x.to(DType::i64) : x; }

inline bool is_number(const Operand& operand) { return Access::number(operand).dtype.has_value(); }
bool shares_memory(const Tensor& a, const Tensor& b);

}  // namespace tally::detail
