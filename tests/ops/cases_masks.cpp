// The bool type, bitwise operations, and reading and writing by a mask.
#include "ops/cases.h"

namespace tally::test {
namespace {

Tensor as_bool(In x) { return x.to(DType::boolean); }

}  // namespace

std::vector<Case> mask_cases() {
  return {
      // Conversions and promotion.
      CASE("a.bool()", "2x3<3", as_bool(a)),
      CASE("a.relu().bool()", "2x3", as_bool(a.relu())),
      CASE("a.log().bool()", "2x3", as_bool(a.log())),
      CASE("(a > 0).to(a.dtype)", "2x3", (a > 0).to(a.dtype())),
      CASE("(a > 0) + (b > 0)", "4x3 3", (a > 0) + (b > 0)),
      CASE("(a > 0) * (b > 0)", "4x3 3", (a > 0) * (b > 0)),
      CASE("(a > 0) + 2", "2x3", (a > 0) + 2),
      CASE("(a > 0) * 0.5", "2x3", (a > 0) * 0.5),
      CASE("(a > 0) * b", "2x3 2x3", (a > 0) * b),
      CASE("(a > 0) * b", "2x3 .<9", (a > 0) * b),
      CASE("(a > 0) / 4", "2x3", (a > 0) / 4),
      CASE("(a > 0).exp()", "2x3", (a > 0).exp()),
      CASE("(a > 0) == (b > 0)", "4x3 3", (a > 0) == (b > 0)),
      CASE("(a > 0) < (b > 0)", "4x3 3", (a > 0) < (b > 0)),
      CASE("(a > 0) == 2", "2x3", (a > 0) == 2),
      CASE("torch.maximum(a > 0, b > 0)", "4x3 3", maximum(a > 0, b > 0)),
      CASE("torch.where(a > 0, b > 0, True)", "4x3 3", where(a > 0, b > 0, true)),
      CASE("torch.cat([a > 0, b > 0])", "4 3", cat({a > 0, b > 0})),
      CASE("torch.cat([a > 0, b])", "4 3<9", cat({a > 0, b})),
      CASE("torch.ones_like(a > 0).tril()", "3x3", ones_like(a > 0).tril()),

      // Counting, ranking and moving.
      CASE("(a > 0).sum()", "20x30", (a > 0).sum()),
      CASE("(a > 0).sum(1)", "3x1", (a > 0).sum(1)),
      CASE("(a > 0).cumsum(1)", "2x7", (a > 0).cumsum(1)),
      CASE("(a > 0).max()", "2x3", (a > 0).max()),
      CASE("(a > 0).min(1).values", "5x2", (a > 0).min(1).values),
      CASE("(a > 0).sort(stable=True).indices", "9", (a > 0).sort().indices),
      CASE("(a > 0).t().contiguous()", "4x3", (a > 0).t().contiguous()),
      CASE("(a > 0)[b]", "4x3 5<4", (a > 0)[b]),
      CASE("(a > 0).scatter(1, b, True)", "3x4 3x2<4", (a > 0).scatter_(1, b, true)),

      // Bitwise operations, and whole powers.
      CASE("~(a > 0)", "2x3", ~(a > 0)),
      CASE("(a > 0) ^ (b > 0)", "4x3 3", (a > 0) ^ (b > 0)),
      CASE("~a", "2x3<9", ~a),
      CASE("(a - 20) & b", "4x3<40 3<40", (a - 20) & b),
      CASE("(a - 20) | b", "4x3<40 3<40", (a - 20) | b),
      CASE("(a - 20) ^ 5", "4x3<40", (a - 20) ^ 5),
      CASE("(a > 0) & b", "4x3 3<9", (a > 0) & b),
      CASE("(a > 0).bitwise_and_(b > 0).bitwise_or_(a > 0.5).bitwise_xor_(b < -0.5)", "4x3 4x3",
           (((a > 0) &= b > 0) |= a > 0.5) ^= b < -0.5),
      CASE("(a + 3).pow(39) & 1023", "2x3<5", (a + 3).pow(39) & 1023),
      CASE("(a - 2).pow(b - 3)", "4x6<5 4x6<7", (a - 2).pow(b - 3)),
      CASE("a.clone().pow_(3)", "2x3<9", a.clone().pow_(3)),

      // Reading and writing by a mask.
      CASE("a[a > 0]", "4x3", a[a > 0]),
      CASE("a[b > 0]", "6x2 6", a[b > 0]),
      CASE("a[b > 0]", "3x4x2 3x4", a[b > 0]),
      CASE("a[b > 2]", "4x3 4", a[b > 2]),
      CASE("a[b > -2]", "2x3 .", a[b > -2]),
      CASE("a[a > 3]", "4x3<9", a[a > 3]),
      CASE("(a > 0)[b > 0]", "4x3 4x3", (a > 0)[b > 0]),
      CASE("a.clone().masked_fill_(b > 0, 0.5)", "2x4 4", a.clone().masked_fill_(b > 0, 0.5)),
      CASE("a.clone().masked_fill_(a > 0, b)", "2x3 .", a.clone().masked_fill_(a > 0, b)),
      CASE("(a > 0).masked_fill_(b > 0, False)", "4x3 3", (a > 0).masked_fill_(b > 0, false)),
      CASE("a.index_put((b > 0,), c)", "6x2 6 .", a.clone().index_put_(b > 0, c)),
      CASE("a.index_put((b > 0,), c)", "3x4x2 3x4 2", a.clone().index_put_(b > 0, c)),
      CASE("a.index_put((a > 0,), a[a > 0].sin())", "4x3", a.clone().index_put_(a > 0, a[a > 0].sin())),
      CASE("a.index_put((b.argsort(stable=True) - 4,), c)", "4x3 2= 2x3",
           a.clone().index_put_(b.sort().indices - 4, c)),
  };
}

}  // namespace tally::test
