// No derivative can tell whether what it saved was kept, moved away or computed again.
#include "engine/check.h"
#include "ops/cases.h"
#include "support/formula.h"

namespace tally::test {
namespace {

using Runner = Tensor (*)(const Case&, const Tensors&);

Tensor run_plainly(const Case& row, const Tensors& inputs) { return row(inputs); }

Tensor run_checkpointed(const Case& row, const Tensors& inputs) {
  return checkpoint([&row](const Tensors& in) { return Tensors{row(in)}; }, inputs)[0];
}

Tensor run_on_copies(const Case& row, const Tensors& inputs) {
  const SavedTensorsHooks hooks([](const Tensor& t) { return t.clone(); }, [](const Tensor& t) { return t.clone(); });
  return row(inputs);
}

// For each input, the first gradient by the fast path, and then the sum of the first two by the differentiable one.
Tensors gradients_by(Runner run, const Case& row) {
  manual_seed(0);
  const Tensors inputs = make_inputs(row.inputs, DType::f64);
  const Tensor loss = weighted_sum(run(row, inputs).to(DType::f64), 100);
  if (!loss.requires_grad()) return {};
  Tensors wanted;
  for (const Tensor& input : inputs) {
    if (input.requires_grad()) wanted.push_back(input);
  }
  Tensors found = grad({loss}, wanted, {.retain_graph = true, .allow_unused = true});
  Tensor total = loss;
  for (const Tensor& first : grad({loss}, wanted, {.create_graph = true, .allow_unused = true})) {
    if (first.defined() && row.order > 1) total = total + weighted_sum(first, 200);
  }
  for (const Tensor& second : grad({total}, wanted, {.allow_unused = true})) found.push_back(second);
  std::erase_if(found, [](const Tensor& gradient) { return !gradient.defined(); });
  return found;
}

}  // namespace

TEST_CASE("Each operation has the same gradients in a checkpoint, and under saved-tensor hooks", "[packing]") {
  for (const Case& row : cases()) {
    CAPTURE(row.name());
    const Tensors expected = gradients_by(run_plainly, row);
    for (const Runner run : {run_checkpointed, run_on_copies}) {
      const Tensors found = gradients_by(run, row);
      REQUIRE(found.size() == expected.size());
      for (std::size_t i = 0; i < found.size(); ++i) {
        CHECK(allclose(found[i], expected[i], {.rtol = 1e-12, .atol = 1e-12}));
      }
    }
  }
}

}  // namespace tally::test
