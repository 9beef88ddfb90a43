#include "tally/engine/autograd/postponed.h"

#include <algorithm>

#include "tally/engine/autograd/backward.h"
#include "tally/engine/ops/accumulate.h"
#include "tally/engine/ops/ops.h"

namespace tally::detail {

void PostponedProducts::add(const Edge& edge, const Tensor& left, const Tensor& right) {
  // The rows kept take at most about a quarter of the gradient's own memory.
  const Index rows = left.size(0), m = left.size(1), n = right.size(1), most = m * n / std::max<Index>(4 * (m + n), 1);
  if (is_grad_enabled() || rows == 0 || 2 * rows > most) return add_now(edge, left, right);
  const Signature& wanted = edge.node->outputs[edge.output];
  if (left.dtype() != wanted.dtype || left.device() != wanted.device) return add_now(edge, left, right);
  Factors& product = products_[{edge.node->serial(), edge.output}];
  // Copies, since a hook may yet write to the originals, and a view would hold all of its storage.
  product.left.push_back(left.clone());
  product.right.push_back(right.clone());
  product.rows += rows;
  if (product.rows + rows > most) flush(edge);
}

void PostponedProducts::flush(const Edge& edge) {
  auto entry = products_.extract({edge.node->serial(), edge.output});
  if (!entry) return;
  const ObservedOperation observed("matmul", edge.node.get());
  const auto joined = [](Tensors parts) { return parts.size() == 1 ? parts[0] : cat(parts); };
  const Tensor left = joined(std::move(entry.mapped().left));
  add_now(edge, left, joined(std::move(entry.mapped().right)));
}

void PostponedProducts::add_now(const Edge& edge, const Tensor& left, const Tensor& right) {
  if (const Tensor total = pass_.accumulator(edge, left); total.defined()) return add_product(total, left, right);
  pass_.add(edge, matmul(left.t(), right));
}

}  // namespace tally::detail
