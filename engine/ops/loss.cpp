#include "tally/engine/ops/index.h"
#include "tally/engine/ops/ops.h"
#include "tally/engine/tensor/checks.h"

namespace tally {
namespace {

// The dimension of the classes.
int check_scores(const char* name, const Tensor& scores, const Tensor& target) {
  detail::check_floating(name, scores);
  detail::check_index(name, scores, target);
  if (scores.dim() == 0) detail::fail(name, "expected scores of shape [batch, classes], got a scalar");
  const int classes = scores.dim() == 1 ? 0 : 1;
  Dims expected = scores.sizes();
  expected.erase(classes);
  detail::check_sizes(name, "a target", target, expected);
  return classes;
}

Tensor negative_likelihood(const char* name, const Tensor& scores, const Tensor& target, int classes,
                           const LossOptions& options) {
  detail::Lookup lookup = detail::Lookup::each(detail::axis_of(scores.sizes(), classes), 1);
  lookup.ignored = options.ignore_index;
  Tensor losses = 0 - detail::gather(name, scores, target, lookup, target.sizes());
  if (options.reduction == Reduction::none) return losses;
  if (options.reduction == Reduction::sum) return losses.sum();
  // With nothing counted the mean is NaN, but the gather hands no gradient to an ignored target.
  return losses.sum() / (target != options.ignore_index).sum();
}

}  // namespace

Tensor nll_loss(const Tensor& log_probabilities, const Tensor& target, const LossOptions& options) {
  const int classes = check_scores("nll_loss", log_probabilities, target);
  return negative_likelihood("nll_loss", log_probabilities, target, classes, options);
}

Tensor cross_entropy(const Tensor& scores, const Tensor& target, const LossOptions& options) {
  const int classes = check_scores("cross_entropy", scores, target);
  return negative_likelihood("cross_entropy", scores.log_softmax(classes), target, classes, options);
}

Tensor mse_loss(const Tensor& input, const Tensor& target, const LossOptions& options) {
  detail::check_floating("mse_loss", input);
  detail::check_same_device("mse_loss", input, target);
  // PyTorch broadcasts with a warning, and [n, 1] against [n] then trains on n * n pairs.
  detail::check_sizes("mse_loss", "a target", target, input.sizes());
  Tensor losses = (input - target).square();
  return options.reduction == Reduction::none  ? losses
         : options.reduction == Reduction::sum ? losses.sum()
                                               : losses.mean();
}

}  // namespace tally
