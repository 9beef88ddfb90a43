// For each cause: do what the finding says, see the loop turn flat, and compare the bytes that this saves with the
// finding's own figure.
#include <list>

#include "engine/check.h"

namespace {

// What a loop may keep. Cycles and raw pointers are undone at the end, so that nothing is really lost.
struct State {
  struct Cell : Object {
    Tensor value = zeros(100);
    Ref<Cell> next;
  };
  ~State() {
    for (const HookHandle& hook : hooks) hook.remove();
    for (Cell* cell : in_cycles) Ref<Cell>(cell)->next.reset();
    for (Cell* cell : released) Ref<Cell>::adopt(cell);
    for (Tensor* tensor : packed) *tensor = Tensor();
  }
  Tensor hidden() const { return (weight * 2).tanh(); }

  Tensor weight = ones({16, 16}, {.requires_grad = true});
  Tensors six = Tensors(6, zeros({16, 16})), kept;
  std::vector<HookHandle> hooks;
  std::vector<Cell*> in_cycles, released;
  std::vector<Tensor*> packed;
  std::list<std::vector<char>> heap;
};

using Step = void (*)(State&, bool fixed);

struct Outcome {
  GrowthReport report;
  MemorySample gain;  // from before the loop to its end
};

Outcome run(Step step, bool fixed) {
  State state;
  const MemorySample before = {.tensor_bytes = live_bytes(), .objects = ledger().objects()};
  const GrowthReport report = check_growth([&] { step(state, fixed); });
  return {report, {.tensor_bytes = live_bytes() - before.tensor_bytes, .objects = ledger().objects() - before.objects}};
}

Finding check_fix(Cause cause, const char* advice, const char* lesson, Step step) {
  const Outcome leaky = run(step, false), fixed = run(step, true);
  INFO(to_string(leaky.report) << to_string(fixed.report));
  REQUIRE(leaky.report.findings().size() == 1);
  const Finding& finding = leaky.report.findings()[0];
  CHECK(finding.cause == cause);
  CHECK(contains(finding.fix, advice));
  CHECK(finding.lesson == lesson);
  CHECK(fixed.report.verdict() == GrowthVerdict::flat);
  // The fixed loop may end with one step's worth more or less.
  const auto is_close = [](std::int64_t claimed, std::int64_t saved) {
    return 25 * std::abs(claimed - saved) <= saved;
  };
  CAPTURE(leaky.gain.tensor_bytes - fixed.gain.tensor_bytes, leaky.gain.objects - fixed.gain.objects);
  CHECK(is_close(finding.tensor_bytes, leaky.gain.tensor_bytes - fixed.gain.tensor_bytes));
  CHECK(is_close(finding.objects, leaky.gain.objects - fixed.gain.objects));
  CHECK_FALSE(contains(to_string(finding), "frees      0 B"));
  return finding;
}

}  // namespace

TEST_CASE("the fixes for history") {
  check_fix(Cause::history, "detach() what is stored or added there", "accumulated-loss", [](State& s, bool fixed) {
    if (s.kept.empty()) s.kept = {zeros({})};
    const Tensor loss = s.hidden().sum();
    s.kept[0] += fixed ? loss.detach() : loss;
  });
  const Finding six =
      check_fix(Cause::history, "gradients stay the same", "running-statistic", [](State& s, bool fixed) {
        const GradMode mode(!fixed);
        for (Tensor& average : s.six) average = 0.9 * average + s.hidden();
      });
  CHECK(contains(six.path.at(1), "add node"));
  check_fix(Cause::history, "That changes the gradients", "hidden-state", [](State& s, bool fixed) {
    s.six[0] = (s.six[0] + s.weight).tanh();
    s.six[0].sum().backward({.retain_graph = true});
    if (fixed) s.six[0] = s.six[0].detach();
  });
  check_fix(Cause::history, "That changes the gradients", "hidden-state", [](State& s, bool fixed) {
    s.six[0] = checkpoint([&](const Tensor& state) { return (state * s.weight).tanh(); }, s.six[0]);
    s.six[0].sum().backward({.retain_graph = true});
    if (fixed) s.six[0] = s.six[0].detach();
  });
  check_fix(Cause::history, "call zero_grad() every step", "create-graph", [](State& s, bool fixed) {
    s.hidden().sum().backward({.create_graph = true});
    if (fixed) s.weight.set_grad({});
  });
}

TEST_CASE("the fixes for kept graphs, which never take a graph from a backward that needs it") {
  check_fix(Cause::kept_graphs, "store its item() there", "logged-losses", [](State& s, bool fixed) {
    const Tensor loss = s.hidden().sum();
    loss.backward();
    fixed ? void(loss.item()) : s.kept.push_back(loss);
  });
  check_fix(Cause::kept_graphs, "under NoGrad", "eval-with-grad", [](State& s, bool fixed) {
    const GradMode mode(!fixed);
    s.kept.push_back(s.hidden().sum());
    if (fixed) s.kept.clear();
  });
  const Finding episode =
      check_fix(Cause::kept_graphs, "clear that container after each backward", "", [](State& s, bool fixed) {
        s.kept.push_back(s.hidden().sum());
        (-s.kept.back()).backward();
        if (fixed) s.kept.clear();
      });
  CHECK_FALSE(contains(episode.fix, "detach"));
}

TEST_CASE("the fixes for kept tensors and pinned views") {
  check_fix(Cause::kept_tensors, "clear or bound that container", "", [](State& s, bool fixed) {
    s.kept.push_back(s.hidden().detach());
    if (fixed) s.kept.clear();
  });
  check_fix(Cause::kept_tensors, "clear or bound the tensor", "", [](State& s, bool fixed) {
    for (Tensor& cache : s.six) cache = cat({cache.defined() ? cache : zeros({0, 16}), ones({1, 16})});
    if (fixed) s.six = Tensors(6);
  });
  check_fix(Cause::kept_tensors, "remove() it through its handle", "hook-pile-up", [](State& s, bool fixed) {
    s.hooks.push_back(s.weight.register_hook([mask = ones(100)](const Tensor& /*gradient*/) {}));
    if (fixed) std::exchange(s.hooks, {})[0].remove();
  });
  check_fix(Cause::pinned_view, "clear or bound that container", "pinned-view", [](State& s, bool fixed) {
    s.kept.push_back(s.hidden().detach()[0]);
    if (fixed) s.kept.clear();
  });
}

TEST_CASE("the fixes for cycles and lost references") {
  check_fix(Cause::cycle, "remove() the hook", "context-cycle", [](State& s, bool fixed) {
    const Tensor y = s.hidden();
    s.hooks.push_back(y.register_hook([y](const Tensor& gradient) { return gradient * y; }));
    y.sum().backward();
    if (fixed) std::exchange(s.hooks, {})[0].remove();
  });
  check_fix(Cause::cycle, "reset it when you are done", "data-parallel", [](State& s, bool fixed) {
    const auto cell = make<State::Cell>();
    cell->next = cell;
    fixed ? cell->next.reset() : s.in_cycles.push_back(cell.get());
  });
  check_fix(Cause::lost_reference, "Ref::adopt", "batchnorm-double-backward", [](State& s, bool fixed) {
    State::Cell* raw = make<State::Cell>().release();
    fixed ? void(Ref<State::Cell>::adopt(raw)) : s.released.push_back(raw);
  });
}

TEST_CASE("the fix for the heap") {
  const Step step = [](State& s, bool fixed) {
    s.heap.emplace_back(10'000);
    if (fixed) s.heap.clear();
  };
  const GrowthReport leaky = run(step, false).report;
  if (!leaky.per_step().foreign_bytes) return;
  CHECK(leaky.findings().at(0).cause == Cause::foreign);
  CHECK(std::abs(leaky.findings()[0].host_bytes - 30 * 10'000) < 12'000);
  CHECK_FALSE(run(step, true).report.grows());
}

TEST_CASE("the fix for a pack hook that keeps an output") {
  check_fix(Cause::cycle, "from that pack hook", "context-cycle", [](State& s, bool fixed) {
    // Its handles are emptied with the State, as the other cycles are.
    struct Box {
      Box(Tensor tensor, State* undone_by) : value(std::move(tensor)) {
        if (undone_by) undone_by->packed.push_back(&value);
      }
      Tensor value;
    };
    const SavedTensorsHooks hooks([&](const Tensor& t) { return fixed ? Box(t.detach(), nullptr) : Box(t, &s); },
                                  [](const Box& box) { return box.value; });
    s.hidden();
  });
}
