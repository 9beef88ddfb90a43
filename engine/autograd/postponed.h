// A weight's gradient is a sum of products left^T right, one for each use. Each would cost a pass over the whole
// gradient, so those of a few rows, as in an RNN's steps, are collected and multiplied as one.
#pragma once

#include <map>

#include "tally/engine/autograd/node.h"

namespace tally::detail {

class Pass;

class PostponedProducts {
 public:
  explicit PostponedProducts(Pass& pass) : pass_(pass) {}

  // Adds left^T right to the gradient at `edge`: now, or at the latest when that edge is flushed.
  void add(const Edge& edge, const Tensor& left, const Tensor& right);
  void flush(const Edge& edge);
  bool empty() const { return products_.empty(); }

 private:
  struct Factors {
    Tensors left, right;
    Index rows = 0;
  };

  void add_now(const Edge& edge, const Tensor& left, const Tensor& right);

  Pass& pass_;
  std::map<std::pair<std::uint64_t, std::size_t>, Factors> products_;  // by serial number and output
};

}  // namespace tally::detail
