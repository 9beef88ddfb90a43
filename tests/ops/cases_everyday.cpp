// Masks, norms, sorting, sampling, and writes to a part of a tensor.
#include <cmath>

#include "ops/cases.h"

namespace tally::test {
namespace {

// Indices that do not repeat along `dim`.
Tensor ranks(In x, std::int64_t dim) { return x.sort({.dim = dim}).indices; }

// The source overlaps the part that is written.
Tensor shifted_down(In x) { return x.slice_scatter_(x.slice(0, 0, -1), 0, 1); }

}  // namespace

std::vector<Case> everyday_cases() {
  return {
      CASE("(a * 3).erf()", "2x3", (a * 3).erf()),
      CASE("a.log1p()", "2x3", a.log1p()),
      CASE("a.rsqrt()", "2x3+", a.rsqrt()),
      CASE("a.clone().log1p_().erf_() + b.clone().rsqrt_()", "3 3+", a.clone().log1p_().erf_() + b.clone().rsqrt_()),
      CASE("torch.exp(a) * torch.log(b) + torch.sqrt(b)", "3 3+", exp(a) * log(b) + sqrt(b)),
      CASE("torch.softmax(a, 0) + torch.log_softmax(a, 1)", "2x3", softmax(a, 0) + log_softmax(a, 1)),
      CASE("a.clone().view_as(b)", "2x3 3x2=", a.clone().view_as(b)),
      CASE("a.repeat(2, 3)", "2x3", a.repeat({2, 3})),
      CASE("a.repeat(2, 1, 2).relu_()", "2x3", a.repeat({2, 1, 2}).relu_()),
      CASE("a.repeat(1, 1).relu_()", "2x3", a.repeat({1, 1}).relu_()),
      CASE("a.repeat(0, 2)", "2x3", a.repeat({0, 2})),
      CASE("a[b]", "4x3 2x3<4", a[b]),
      CASE("a[b - 4]", "4x2x2 5<8", a[b - 4]),
      CASE("a[b]", "4 .<4", a[b]),

      // Masks.
      CASE("a.log().isnan()", "2x3", a.log().isnan()),
      CASE("(a > 0) & (b > 0)", "4x3 3", (a > 0) & (b > 0)),
      CASE("(a > 0) | (b > 0)", "4x3 3", (a > 0) | (b > 0)),
      CASE("joined([(a > 0.9).any(), (a > 2).any(), (a > 0).all(), a.all()])", "4x6",
           joined({(a > 0.9).any(), (a > 2).any(), (a > 0).all(), a.all()})),
      CASE("(a > 0.5).any(1, keepdim=True)", "6x2", (a > 0.5).any(1, {.keepdim = true})),
      CASE("a.all((0, 2))", "2x6x2<5", a.all({0, 2})),
      CASE("a.masked_fill(b > 0, 0.5)", "2x4 4", a.masked_fill(b > 0, 0.5)),
      CASE("a.masked_fill(b > 0, -torch.inf).softmax(0)", "5x2 5x1", a.masked_fill(b > 0, -INFINITY).softmax(0)),
      CASE("a.masked_fill(a > 0, b)", "2x3 .", a.masked_fill(a > 0, b)),
      CASE("a.masked_fill(a > 2, 7.0)", "2x3<5", a.masked_fill(a > 2, 7.0)),
      CASE("a.tril()", "3x4", a.tril()),
      CASE("a.tril(-1)", "2x4x3", a.tril(-1)),
      CASE("a.triu(1)", "3x4<9", a.triu(1)),

      // Norms. At zero they have no derivative, and PyTorch's choice is zero.
      CASE("a.norm()", "2x3", a.norm()),
      CASE("a.norm(2, 1, keepdim=True)", "2x3", a.norm(2, 1, {.keepdim = true})),
      CASE("a.norm(1, 0)", "2x3", a.norm(1, 0)),
      CASE("a.norm(3, (0, 2))", "2x3x2", a.norm(3, {0, 2})),
      CASE("a.norm(torch.inf, (0, 2))", "2x3x2", a.norm(INFINITY, {0, 2})),
      CASE_TO_ORDER(0, "(a - a.detach()).norm()", "2x3", (a - a.detach()).norm()),
      CASE_TO_ORDER(0, "(a - a.detach()).norm(3, 1)", "2x3", (a - a.detach()).norm(3, 1)),

      // Running sums and sorting.
      CASE("a.cumsum(1)", "2x7x2", a.cumsum(1)),
      CASE("a.cumsum(-1)", "2x9<7", a.cumsum(-1)),
      CASE("a.cumsum(0)", ".", a.cumsum(0)),
      CASE("a.sort(stable=True).values", "2x5", a.sort().values),
      CASE("a.sort(dim=0, descending=True, stable=True).values", "5x2", a.sort({.dim = 0, .descending = true}).values),
      CASE("a.sort(descending=True, stable=True).indices", "2x37<5", a.sort({.descending = true}).indices),
      CASE("a.log().sort(stable=True).indices", "9", a.log().sort().indices),

      // Random numbers differ from PyTorch's, so these rows show what every draw has in common.
      CASE("torch.randperm(a.numel()).sort().values", "7=", randperm(a.numel(), {.device = a.device()}).sort().values),
      CASE("(torch.randn_like(a) + torch.rand_like(a)) * 0 + a", "2x3", (randn_like(a) + rand_like(a)) * 0 + a),
      CASE("(a + 1.0).multinomial(5).sort().values", "2x5<9", (a + 1.0).multinomial(5).sort().values),
      CASE("(a.sort(stable=True).indices == 2).float().multinomial(3, True)",
           "2x5=", (ranks(a, -1) == 2).to(DType::f32).multinomial(3, true)),

      // Writes to a part.
      CASE("a.select_scatter(b, 0, 1)", "3x2 2", a.clone().select_scatter_(b, 0, 1)),
      CASE("a.select_scatter(b.expand(a.shape[0]), 1, -1)", "3x2 .", a.clone().select_scatter_(b, 1, -1)),
      CASE("a.select_scatter(b.tanh(), 0, 2).select_scatter(b * b, 0, 0)", "3x2= 2",
           a.clone().select_scatter_(b.tanh(), 0, 2).select_scatter_(b * b, 0, 0)),
      CASE("a.slice_scatter(b, 1, 1, 5, 2)", "3x5 3x2", a.clone().slice_scatter_(b, 1, 1, 5, 2)),
      CASE("a.slice_scatter(b, 0, -2)", "3x4 2x4", a.clone().slice_scatter_(b, 0, -2)),
      CASE("a.slice_scatter(a[:-1], 0, 1)", "4x2", shifted_down(a.clone())),
      CASE("a.scatter(1, b.argsort(dim=1, stable=True), c)", "2x5 2x3= 2x3", a.clone().scatter_(1, ranks(b, 1), c)),
      CASE("a.scatter(0, b.argsort(dim=0, stable=True), c[:2, :2])", "4x3 2x2= 3x5",
           a.clone().scatter_(0, ranks(b, 0), c)),
      CASE("a.scatter(1, b, 1.5)", "3x4 3x2<4", a.clone().scatter_(1, b, 1.5)),
      CASE("a.scatter(0, b, c)", "3<9 7<3 7<9", a.clone().scatter_(0, b, c)),
      CASE("a.index_copy(0, b.argsort(stable=True), c)", "4x3 2= 2x3", a.clone().index_copy_(0, ranks(b, 0), c)),
      CASE("a.index_copy(1, b.argsort(stable=True), c)", "2x5x2 3= 2x3x2", a.clone().index_copy_(1, ranks(b, 0), c)),
      // Of values with equal indices, only the last has an effect. PyTorch gives each a gradient, so it is spelled
      // another way.
      CASE("a.scatter(1, b[:, -1:] * 0, c[:, -1:])", "2x4 2x3<4 2x3", a.clone().scatter_(1, b * 0, c)),
      CASE("a.index_copy(0, b[-1:] * 0, c[-1:])", "4x2 3<4 3x2", a.clone().index_copy_(0, b * 0, c)),
  };
}

}  // namespace tally::test
