// The short lessons.
#include "tally/analysis/report/lessons.h"
#include "support/caching.h"

#include <map>

#include "scenarios/helpers.h"

TEST_CASE("docs/lessons.md has each scenario's heading and paragraphs, since the library is built from it",
          "[lessons]") {
  for (const scenarios::Scenario* scenario : scenarios::catalogue()) {
    CAPTURE(scenario->name);
    const std::string lesson(detail::lesson_text(scenario->name));
    for (const char* part : {"\n**Symptom.** ", "\n**Cause.** ", "\n**Fix.** ", "\n```diff\n"})
      CHECK(contains(lesson, part));
  }
  CHECK_THROWS_AS(detail::lesson_text("no-such-lesson"), Error);
}

TEST_CASE("each short lesson leaks by its stated cause, on its marked line", "[lessons]") {
  constexpr double activation = 128 * 128 * 4;
  struct Lesson {
    const char* name;
    Cause cause;
    double least_bytes, most_bytes;
  };
  for (const Lesson& lesson : std::vector<Lesson>{{"accumulated-loss", Cause::history, 0, 0},
                                                  {"epoch-total", Cause::history, 0, 0},
                                                  {"logged-losses", Cause::kept_graphs, 4, 4},
                                                  {"eval-with-grad", Cause::kept_graphs, activation, 2 * activation},
                                                  {"running-statistic", Cause::history, 0, 0},
                                                  {"create-graph", Cause::history, activation, 3 * activation},
                                                  {"context-cycle", Cause::cycle, activation, activation},
                                                  {"hook-pile-up", Cause::kept_tensors, activation, activation},
                                                  {"pinned-view", Cause::pinned_view, activation, activation}}) {
    CAPTURE(lesson.name);
    const auto before = everything();
    const Result leaky = run(lesson.name);
    CHECK(leaky.as_expected);
    check_findings(leaky, lesson.cause, 1);
    CHECK(leaky.report.per_step().tensor_bytes >= lesson.least_bytes);
    CHECK(leaky.report.per_step().tensor_bytes <= lesson.most_bytes);
    CHECK(
        contains(std::string(detail::lesson_text(lesson.name)), "**Cause.** `" + std::string(to_string(lesson.cause))));
    // Only a cycle outlives its variables.
    CHECK((everything()[0] == before[0]) == (lesson.cause != Cause::cycle));
  }
}

TEST_CASE("a fix leaves the losses as they were, unless its lesson says that it changes the gradients", "[lessons]") {
  for (const std::string name :
       {"accumulated-loss", "logged-losses", "eval-with-grad", "running-statistic", "create-graph", "context-cycle",
        "hook-pile-up", "pinned-view", "warm-up", "conv-backward", "data-parallel", "hidden-state", "epoch-total",
        "kv-cache", "checkpointing"}) {
    CAPTURE(name);
    const double leaky = run(name).loss_sum, fixed = run(name, {.leaky = false}).loss_sum;
    CHECK(fixed != 0);
    CHECK((std::abs(leaky - fixed) > 1e-5 * std::abs(fixed)) ==
          contains(std::string(detail::lesson_text(name)), "changes the gradients"));
  }
}

TEST_CASE("fragmentation runs out of memory with 7 GiB unused, and does not grow", "[lessons]") {
  const test::Caching caching(true);
  const Result leaky = run("fragmentation"), fixed = run("fragmentation", {.leaky = false});
  CHECK(leaky.as_expected);
  CHECK_FALSE(leaky.report.grows());
  CHECK(leaky.out_of_memory_step == 1);
  CHECK(noted(leaky, "7,168 MiB is unused in all"));
  CHECK(noted(leaky, "This is fragmentation"));
  CHECK(fixed.as_expected);
  CHECK_FALSE(fixed.out_of_memory_step);
}

TEST_CASE("fragmentation's request fits under either of PyTorch's remedies", "[lessons]") {
  const test::Caching caching(true);
  const auto runs_out = [](const AllocatorSettings& settings) {
    const Result result = run("fragmentation", {.allocator = settings});
    CHECK(result.as_expected);
    return result.out_of_memory_step.has_value();
  };
  CHECK_FALSE(runs_out({.max_split_size_mb = 512}));
  CHECK_FALSE(runs_out({.max_split_size_mb = 10240}));
  CHECK_FALSE(runs_out({.expandable_segments = true}));
  CHECK(runs_out({.max_split_size_mb = 10241}));
  CHECK(runs_out({.large_segment_size_mb = 64}));
}

TEST_CASE("warm-up peaks one activation higher, and does not grow", "[lessons]") {
  const Result leaky = run("warm-up"), fixed = run("warm-up", {.leaky = false});
  CHECK(leaky.as_expected);
  CHECK_FALSE(leaky.report.grows());
  CHECK(leaky.report.peak_live_bytes() - fixed.report.peak_live_bytes() == 128 * 128 * 4);
  CHECK(leaky.report.breakdown().optimizer_state == 2 * (17 * 128 + 129) * 4);
}

TEST_CASE("epoch-total ramps an epoch high, wherever in an epoch the run ends", "[lessons]") {
  const double nodes_per_step = run("accumulated-loss").report.per_step().graph_nodes;
  for (std::int64_t steps = 12; steps <= 31; ++steps) {
    CAPTURE(steps);
    const Result leaky = Run::of(find_scenario("epoch-total"), {.tiny = true, .steps = steps});
    CHECK(leaky.report.verdict() == GrowthVerdict::ramps);
    CHECK(leaky.report.ramp().steps == 10);
    CHECK(leaky.report.ramp().graph_nodes == 10 * nodes_per_step);
    check_findings(leaky, Cause::history, 1);
  }
}

TEST_CASE("kv-cache grows by its keys and values alone under NoGrad, and by its old copies without", "[lessons]") {
  constexpr std::int64_t token = 2 * 8 * 2 * 64 * 4;  // layers, sequences, a key and a value, their width, a float
  // On a device of its own, since context-cycle has left tensors on the first.
  const Result leaky = run("kv-cache", {.device = "cpu:2"}),
               fixed = run("kv-cache", {.leaky = false, .device = "cpu:2"});
  CHECK(leaky.report.verdict() == GrowthVerdict::grows);
  check_findings(leaky, Cause::history, 1);
  CHECK(leaky.report.breakdown().saved_for_backward > 3 * 18 * token);
  CHECK(fixed.report.verdict() == GrowthVerdict::flat);
  CHECK(fixed.report.per_step().tensor_bytes == token);
  CHECK(noted(fixed, "meant to grow by 8 KiB a token"));
  CHECK(noted(fixed, "the cache takes 144 KiB, and 0 B is saved"));

  // A full cache drops its oldest token, and the graph behind it still grows.
  for (const std::int64_t steps : {64, 70, 200}) {
    for (const bool leaks : {true, false}) {
      CAPTURE(steps, leaks);
      CHECK(Run::of(find_scenario("kv-cache"), {.leaky = leaks, .device = "meta", .steps = steps}).as_expected);
    }
  }
}

TEST_CASE("checkpointing saves 5 activations in place of 17, and runs every layer twice", "[lessons]") {
  constexpr std::int64_t activation = 1024 * 64 * 4;
  const Result plain = run("checkpointing", {.device = "meta"});
  const Result fixed = run("checkpointing", {.leaky = false, .device = "meta"});
  CHECK(plain.as_expected);
  CHECK_FALSE(plain.report.grows());
  CHECK(noted(plain, "saves " + format_bytes(17 * activation)));
  CHECK(noted(fixed, "saves " + format_bytes(5 * activation)));
  CHECK(noted(plain, "runs 16 layers"));
  CHECK(noted(fixed, "runs 32 layers"));
  CHECK(plain.report.peak_live_bytes() - fixed.report.peak_live_bytes() >= 8 * activation);
}

TEST_CASE("every scenario has a whole lesson, which is the one that its finding points to", "[lessons]") {
  // A finding points to the first lesson that has its fix.
  const std::map<std::string, std::string> variations = {{"epoch-total", "accumulated-loss"},
                                                         {"kv-cache", "running-statistic"}};
  for (const scenarios::Scenario* scenario : scenarios::catalogue()) {
    const std::string text(detail::lesson_text(scenario->name));
    for (const char* part : {"**Symptom.**", "**Cause.**", "**Fix.**", "```diff\n", "\n+"}) CHECK(contains(text, part));
  }
  for (const scenarios::Scenario* scenario : scenarios::catalogue()) {
    if (contains(scenario->name, "conv") || contains(scenario->name, "parallel")) continue;  // slow, and tested apart
    const auto result = scenarios::Run::of(*scenario, {.tiny = true, .steps = 12});
    const std::string first = variations.contains(scenario->name) ? variations.at(scenario->name) : scenario->name;
    if (result.report.grows()) CHECK(result.report.findings().at(0).lesson == first);
  }
  CHECK_ERROR(detail::lesson_text("nothing"), "## nothing");
}

TEST_CASE("validation-peak runs out of memory in its first validation, unless gradients are off", "[lessons]") {
  const Result leaky = run("validation-peak", {.device = "meta:30"}),
               fixed = run("validation-peak", {.leaky = false, .device = "meta:30"});
  CHECK((leaky.as_expected && fixed.as_expected));
  CHECK(leaky.out_of_memory_step == 6);
  CHECK(noted(leaky, "saved for backward 9,216 MiB"));
  CHECK_FALSE(fixed.out_of_memory_step);
}
