#include "tally/engine/ops/index.h"
#include "tally/engine/ops/map.h"
#include "tally/engine/ops/ops.h"
#include "tally/engine/tensor/checks.h"

namespace tally {
namespace {

Tensor reduced(Tensor losses, Reduction reduction) {
  if (reduction == Reduction::none) return losses;
  return reduction == Reduction::sum ? losses.sum() : losses.mean();
}

void check_target(const char* name, const Tensor& input, const Tensor& target) {
  detail::check_floating(name, input);
  detail::check_same_device(name, input, target);
  // PyTorch broadcasts with a warning, and [n, 1] against [n] then trains on n * n pairs.
  detail::check_sizes(name, "a target", target, input.sizes());
}

// It looks for a fault, so that meta, where everything reads as 0, passes. NaN goes on to the loss, as it does
// elsewhere.
void check_probabilities(const char* name, const char* what, const Tensor& values) {
  if (((values < 0) | (values > 1)).any().item<bool>()) {
    detail::fail(name, "expected {} from 0 to 1, got one outside that range", what);
  }
}

// Composed of log and sigmoid, these two would give NaN gradients for a prediction that is certain.
// clang-format off
constexpr int both_operands = detail::Partial::a | detail::Partial::b;
constexpr double least_variance = 1e-12;  // PyTorch's
constexpr detail::Rule bce_rule = {"binary_cross_entropy", kernels::Formula::bce,
    {both_operands, [](detail::Terms& t) {
      return std::move(t.g) * (t.a - t.b) / ((1 - t.a) * t.a).clamp(least_variance, {});
    }},
    {detail::Partial::a, [](detail::Terms& t) { return std::move(t.g) * ((1 - t.a) / t.a).log(); }}};
constexpr detail::Rule bce_with_logits_rule = {"binary_cross_entropy_with_logits", kernels::Formula::bce_with_logits,
    {both_operands, [](detail::Terms& t) { return std::move(t.g) * (t.x().sigmoid() - t.b); }},
    {detail::Partial::a, [](detail::Terms& t) { return -std::move(t.g) * t.a; }}};
// a is the error, and b is beta.
constexpr detail::Rule smooth_l1_rule = {"smooth_l1_loss", kernels::Formula::smooth_l1,
    {detail::Partial::a, [](detail::Terms& t) { return (std::move(t.a) / t.b).clamp(-1, 1) * std::move(t.g); }}};
// clang-format on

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
  // The formula gives ones and zeros in the target's type, where != would go to bool and back.
  return losses.sum() / detail::map({name, kernels::Formula::not_equal}, target, options.ignore_index).sum();
}

Tensor soft_cross_entropy(const char* name, const Tensor& scores, const Tensor& target, const LossOptions& options) {
  check_target(name, scores, target);
  if (options.ignore_index >= 0) {
    detail::fail(name, "expected no ignore_index with soft labels, got {}", options.ignore_index);
  }
  const int classes = scores.dim() == 1 ? 0 : 1;
  if (scores.size(classes) == 0) detail::fail(name, "expected 1 class or more, got shape {}", scores.sizes());
  return reduced(-(scores.log_softmax(classes) * target).sum(classes), options.reduction);
}

}  // namespace

Tensor nll_loss(const Tensor& log_probabilities, const Tensor& target, const LossOptions& options) {
  const int classes = check_scores("nll_loss", log_probabilities, target);
  return negative_likelihood("nll_loss", log_probabilities, target, classes, options);
}

Tensor cross_entropy(const Tensor& scores, const Tensor& target, const LossOptions& options) {
  // A real target of another rank is more likely class indices of the wrong type, and the error will say so.
  detail::check_same_device("cross_entropy", scores, target);
  if (is_floating_point(target.dtype()) && target.dim() == scores.dim() && scores.dim() > 0) {
    return soft_cross_entropy("cross_entropy", scores, target, options);
  }
  const int classes = check_scores("cross_entropy", scores, target);
  return negative_likelihood("cross_entropy", scores.log_softmax(classes), target, classes, options);
}

Tensor mse_loss(const Tensor& input, const Tensor& target, const LossOptions& options) {
  check_target("mse_loss", input, target);
  return reduced((input - target).square(), options.reduction);
}

Tensor l1_loss(const Tensor& input, const Tensor& target, const LossOptions& options) {
  check_target("l1_loss", input, target);
  return reduced((input - target).abs(), options.reduction);
}

Tensor smooth_l1_loss(const Tensor& input, const Tensor& target, const SmoothL1LossOptions& options) {
  check_target("smooth_l1_loss", input, target);
  if (!(options.beta >= 0)) detail::fail("smooth_l1_loss", "expected beta of 0 or more, got {}", options.beta);
  if (options.beta == 0) return l1_loss(input, target, {options.reduction});
  return reduced(detail::map(smooth_l1_rule, input - target, options.beta), options.reduction);
}

Tensor binary_cross_entropy(const Tensor& probabilities, const Tensor& target, const LossOptions& options) {
  check_target(bce_rule.name, probabilities, target);
  check_probabilities(bce_rule.name, "probabilities", probabilities);
  check_probabilities(bce_rule.name, "targets", target);
  return reduced(detail::map(bce_rule, probabilities, target), options.reduction);
}

Tensor binary_cross_entropy_with_logits(const Tensor& logits, const Tensor& target, const LossOptions& options) {
  check_target(bce_with_logits_rule.name, logits, target);
  return reduced(detail::map(bce_with_logits_rule, logits, target), options.reduction);
}

}  // namespace tally
