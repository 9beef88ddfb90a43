// Matrix products.
#include "tally/engine/autograd/op.h"
#include "tally/engine/ops/accumulate.h"
#include "tally/engine/ops/linear.h"
#include "tally/engine/ops/ops.h"
#include "tally/engine/tensor/checks.h"

namespace tally {
namespace {

using detail::address;
using detail::Backward;
using detail::fail;
using detail::impl;
using detail::Index;
using detail::Layout;
using detail::Op;

// An operand as [batch, rows, columns], in a layout that the kernels take. It is copied only if it has none.
struct Factor {
  Factor(const char* name, const Tensor& tensor, const Layout& seen_as, const Dims& sizes) {
    std::optional<Layout> layout = detail::reshaped(seen_as, sizes);
    const auto lines_along = [&](int along, int across) {
      return (sizes[along] == 1 || layout->strides[along] == 1) &&
             (sizes[across] == 1 || layout->strides[across] >= sizes[along]);
    };
    const void* data = address(tensor);
    if (!layout || !(lines_along(2, 1) || lines_along(1, 2))) {
      copy = detail::copy_of(name, detail::alias(tensor, seen_as), tensor.dtype(), tensor.device());
      layout = Layout::dense(sizes);
      data = address(copy);
    }
    // The stride of a dimension of size 1 is arbitrary, so it is set to one that BLAS accepts.
    const bool row_major = lines_along(2, 1);
    const Index rows = sizes[1] == 1 ? sizes[2] : layout->strides[1];
    const Index columns = sizes[2] == 1 ? sizes[1] : layout->strides[2];
    matrices = {data, layout->strides[0], row_major ? rows : 1, row_major ? 1 : columns};
  }

  Tensor copy;
  kernels::Matrices matrices;
};

// out (+)= a b + bias, unrecorded, where `size` is {batch, m, n, k}.
void multiply(const char* name, const Tensor& out, const Tensor& a, const Layout& a_layout, const Tensor& b,
              const Layout& b_layout, std::array<Index, 4> size, const Tensor& bias = {}, bool accumulate = false) {
  const auto [batch, m, n, k] = size;
  if (out.numel() == 0 || (k == 0 && accumulate)) return;
  if (k == 0) return detail::copy_elements(name, out, bias.defined() ? bias : zeros({}, out.options()));
  const Factor left(name, a, a_layout, {batch, m, k}), right(name, b, b_layout, {batch, k, n});
  const Tensor offsets = detail::dense(name, bias);
  detail::launch(name, out.device(), &kernels::Backend::matmul,
                 kernels::Matmul{out.dtype(), batch, m, n, k, left.matrices, right.matrices, address(offsets),
                                 accumulate, address(out)});
}

Tensor as_rows(const Tensor& x) {
  return x.dim() == 2 ? x : x.reshape({detail::product(x.sizes(), 0, x.dim() - 1), x.size(-1)});
}

Dims batch_shape(Dims sizes) {
  sizes.erase(sizes.size() - 1);
  sizes.erase(sizes.size() - 1);
  return sizes;
}

Layout with_batch(const Layout& matrix, Dims batch) {
  batch.push_back(matrix.sizes[matrix.sizes.size() - 2]);
  batch.push_back(matrix.sizes[matrix.sizes.size() - 1]);
  return {batch, detail::broadcast_strides(matrix, batch), matrix.offset};
}

// A vector as a matrix of one row or one column.
Layout as_matrix(Layout layout, int new_dim) {
  if (layout.sizes.size() > 1) return layout;
  layout.sizes.insert(new_dim, 1);
  layout.strides.insert(new_dim, 1);
  return layout;
}

}  // namespace

void detail::add_product(const Tensor& total, const Tensor& left, const Tensor& right) {
  const Tensor turned = left.t();
  multiply("matmul", total, turned, impl(turned).layout, right, impl(right).layout,
           {1, left.size(1), right.size(1), left.size(0)}, {}, true);
}

Tensor matmul(const Tensor& a, const Tensor& b) {
  detail::check_same_device("matmul", a, b);
  detail::check_alike("matmul", a, {&b});
  if (a.dim() == 0 || b.dim() == 0 || a.size(-1) != b.size(b.dim() == 1 ? 0 : -2)) {
    fail("matmul", "expected shapes [..., m, k] and [..., k, n], got {} and {}", a.sizes(), b.sizes());
  }
  const bool a_vector = a.dim() == 1, b_vector = b.dim() == 1;
  const Layout left = as_matrix(impl(a).layout, 0), right = as_matrix(impl(b).layout, 1);
  const Dims batch = detail::broadcast_shapes("matmul", batch_shape(left.sizes), batch_shape(right.sizes));
  const Index count = detail::product(batch), m = a_vector ? 1 : a.size(-2), n = b_vector ? 1 : b.size(-1);
  Dims sizes = batch;
  if (!a_vector) sizes.push_back(m);
  if (!b_vector) sizes.push_back(n);

  Op op("matmul", {&a, &b});
  if (op.wants(1)) op.save(0, a);
  if (op.wants(0)) op.save(1, b);
  Tensor out = detail::allocate("matmul", sizes, a);
  if (b.dim() <= 2) {  // a batch against one matrix is one tall product
    multiply("matmul", out, a, left, b, right, {1, count * m, n, a.size(-1)});
  } else {
    multiply("matmul", out, a, with_batch(left, batch), b, with_batch(right, batch), {count, m, n, a.size(-1)});
  }
  return op.finish(std::move(out), [a_vector, b_vector](Backward& pass) {
    Tensor g = pass.take_grad();
    if (b_vector) g = g.unsqueeze(-1);
    if (a_vector) g = g.unsqueeze(-2);
    if (pass.wants(0)) pass.give(0, matmul(g, b_vector ? pass.saved(1).unsqueeze(0) : pass.saved(1).transpose(-1, -2)));
    if (!pass.wants(1)) return;
    const Tensor rows = a_vector ? pass.saved(0).unsqueeze(0) : pass.saved(0);
    if (pass.input(1).sizes.size() == 2) return pass.give_product(1, as_rows(rows), as_rows(g));
    const Tensor columns = matmul(rows.transpose(-1, -2), g);
    pass.give(1, b_vector ? columns.squeeze(-1) : columns);
  });
}

Tensor linear(const Tensor& input, const Tensor& weight, const Tensor& bias) {
  return detail::linear_from_copy(input, weight, bias, weight);
}

Tensor detail::linear_from_copy(const Tensor& input, const Tensor& weight, const Tensor& bias, const Tensor& copy) {
  detail::check_same_device("linear", input, weight);
  detail::check_alike("linear", input, {&weight, &bias});
  if (weight.dim() != 2) fail("linear", "expected a weight of shape [out, in], got {}", weight.sizes());
  const Index n = weight.size(0), k = weight.size(1);
  if (input.dim() == 0 || input.size(-1) != k) {
    fail("linear", "expected an input of shape [..., {}] for weight {}, got {}", k, weight.sizes(), input.sizes());
  }
  detail::check_sizes("linear", "a bias", bias, n);

  Op op("linear", {&input, &weight, &bias});
  if (op.wants(1)) op.save(0, input);
  if (op.wants(0)) op.save(1, weight);
  Dims sizes = input.sizes();
  sizes[sizes.size() - 1] = n;
  Tensor out = detail::allocate("linear", sizes, input);
  const Layout& w = impl(copy).layout;
  multiply("linear", out, input, impl(input).layout, copy, {{k, n}, {w.strides[1], w.strides[0]}, w.offset},
           {1, detail::product(sizes, 0, sizes.size() - 1), n, k}, bias);
  return op.finish(std::move(out), [](Backward& pass) {
    if (pass.wants(0)) pass.give(0, matmul(pass.grad(), pass.saved(1)));
    if (pass.wants(1)) pass.give_product(1, as_rows(pass.grad()), as_rows(pass.saved(0)));
    pass.give(2, pass.take_grad());
  });
}

}  // namespace tally
