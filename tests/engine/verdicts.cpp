// Loops that are easy to misjudge. tests/mixed has thousands more.
#include <deque>
#include <list>
#include <memory>
#include <random>

#include "engine/check.h"

namespace {

std::string only_line(const GrowthReport& report) {
  INFO(to_string(report));
  REQUIRE(report.findings().size() == 1);
  return report.findings()[0].lines.at(0).text;
}

}  // namespace

TEST_CASE("a leak that begins late is seen, dated and named") {
  Tensors kept;
  int step = 0;
  const auto leak = [&] {
    if (++step > 400) kept.push_back(ones(64));
  };
  const GrowthReport report = check_growth(leak, {.steps = 1000});
  CHECK(report.since_step() == 401);
  CHECK(report.per_step().tensor_bytes == 256);
  CHECK(contains(to_string(report), "GROWS by 256 B a step since step 401"));
  CHECK(contains(only_line(report), "kept.push_back"));
}

TEST_CASE("a total that is reset each epoch ramps, and is named even when it is gone") {
  const Tensor w = leaf({1, 2});
  const int last_epoch = GENERATE(100, 7);
  GrowthMonitor monitor;
  for (const int length : {100, 100, last_epoch}) {
    const Tensor total = zeros({}, w.options());
    for (int i = 0; i < length; ++i) {
      const Tensor loss = (w * 2).sum();
      loss.backward();
      total += loss;
      monitor.step();
    }
  }
  const GrowthReport report = monitor.report();
  CHECK(report.verdict() == GrowthVerdict::ramps);
  CHECK(report.grows());
  CHECK(contains(only_line(report), "total += loss"));
  const Finding& finding = report.findings()[0];
  CHECK(finding.cause == Cause::history);
  CHECK(finding.ramp.graph_nodes == 300);
  CHECK(finding.ramp.steps == 100);
  CHECK(finding.objects >= 290);
  CHECK(contains(report.to_json(), R"("grows":true,"verdict":"ramps")"));
  CHECK(contains(report.to_html(), "RAMPS: history"));
}

TEST_CASE("plain tensors that are let go each epoch get a note") {
  Tensors predictions;
  const GrowthReport report = check_growth([&] {
    predictions.push_back(zeros(256));
    if (predictions.size() > 12) predictions.clear();
  });
  CHECK(report.verdict() == GrowthVerdict::flat);
  CHECK(contains(report.notes().at(0), "to about 12 KiB, and are then let go"));
}

TEST_CASE("a tensor that swells is told from batches that get longer") {
  const bool swells = GENERATE(true, false);
  Tensor all = zeros({0, 4}), last;
  int step = 0;
  const auto train = [&] {
    last = zeros({8 + ++step, 4}).tanh();
    if (swells) all = cat({all, last.narrow(0, 0, 2)}).clone();
  };
  const GrowthReport report = check_growth(train, {.steps = 100});
  CHECK(report.per_step().tensor_bytes == (swells ? 32 : 0));
  CHECK(report.grows() == swells);
  if (swells) CHECK(contains(only_line(report), "all = cat"));
}

TEST_CASE("growth that is meant passes up to its allowance, and graphs never do") {
  const Tensor w = ones({1, 64}, {.requires_grad = true});
  const auto generate = [&](bool with_grad, double allowed) {
    Tensor cache = zeros({0, 64});
    Tensors tokens;
    const auto step = [&] {
      tokens.push_back(zeros(1));
      const GradMode mode(with_grad);
      cache = cat({cache, w * 2});
    };
    return check_growth(step, {.allowed_bytes_per_step = allowed});
  };
  CHECK(generate(false, 260).verdict() == GrowthVerdict::flat);
  CHECK(contains(generate(false, 260).notes().at(0), "grow by 260 B a step, within the 260 B allowed"));
  CHECK(generate(false, 259).findings().size() == 2);
  CHECK(contains(only_line(generate(true, 1e9)), "cache = cat"));
  CHECK_ERROR(generate(false, -1), "expected an allowed_bytes_per_step of 0 or more, got -1");
}

TEST_CASE("a vector that grows in stairs is seen, with its line") {
  for (const std::int64_t steps : {30, 100, 300}) {
    std::vector<char> all;
    const GrowthReport report = check_growth([&] { all.insert(all.end(), 10'000, 'x'); }, {.steps = steps});
    if (!report.per_step().foreign_bytes) return;
    CHECK(report.per_step().foreign_bytes > 8000);
    CHECK(report.per_step().foreign_bytes < 12'000);
    CHECK(contains(only_line(report), "all.insert"));
  }
}

TEST_CASE("a leak is seen in a heap of many free chunks") {
  std::vector<std::string> words;
  words.reserve(40'000);
  for (int i = 0; i < 40'000; ++i) words.emplace_back(20 + i * 7 % 200, 'x');
  std::erase_if(words, [](const std::string& word) { return word.size() % 2; });
  std::list<std::string> log;
  const GrowthReport report = check_growth([&] { log.emplace_back(randn(1000).numel(), 'x'); });
  CHECK(report.per_step().foreign_bytes.value_or(1000) > 700);
}

TEST_CASE("two monitors see the same peak, and not each other") {
  const Tensor w = leaf({1});
  Tensor state = w;
  GrowthMonitor first, second;
  const std::int64_t before = live_bytes();
  for (int step = 1; step <= 300; ++step) {
    zeros({1 << 20});
    state = state * 1;
    if (step % 140 == 0) std::exchange(state, w).backward();
    first.step();
    second.step();
  }
  CHECK(first.report().peak_live_bytes() >= before + (4 << 20));
  CHECK(second.report().peak_live_bytes() == first.report().peak_live_bytes());
  CHECK_FALSE(first.report().grows());
  CHECK_FALSE(second.report().grows());
}

TEST_CASE("a full ring that is longer than the run is not accused beside a leak of the same shape") {
  Tensors ring(500), log;
  for (Tensor& slot : ring) slot = ones(10);
  int step = 0;
  const GrowthReport report = check_growth([&] {
    log.push_back(ones(10));
    ring[step++] = ones(10);
  });
  CHECK(contains(only_line(report), "log.push_back"));
  CHECK(report.per_step().tensor_bytes == 40);
}

TEST_CASE("a path's count is the count of steps") {
  const Tensor w = leaf({1, 2}), total = zeros({}, w.options());
  const GrowthReport report = check_growth([&] { total += (w * 2).tanh().sum(); });
  const std::string last = report.findings().at(0).path.back();
  CHECK(last == "29 more of the same, back to step 1");
}

TEST_CASE("a hook whose captures cannot be seen is given as a possible cycle") {
  struct Solver {
    Tensor factor;
  };
  const Tensor w = leaf({1, 2});
  std::vector<std::weak_ptr<Solver>> made;
  const GrowthReport report = check_growth([&] {
    const auto solver = std::make_shared<Solver>();
    solver->factor = w.tanh();
    solver->factor.register_hook([solver](const Tensor& /*gradient*/) {});
    made.push_back(solver);
  });
  CHECK(contains(report.findings().at(0).possible_cycle.value().text, "register_hook"));
  CHECK_FALSE(contains(report.findings()[0].fix, "detach"));
  for (const auto& each : made) each.lock()->factor = Tensor();
}

TEST_CASE("errors of the backward name a line while one is known, and otherwise say how to get it") {
  const auto errors = [] {
    const Tensor w = leaf({1, 2}), y = w.exp(), once = w.tanh().sum();
    y.add_(1);
    once.backward();
    return error_of([&] { y.sum().backward(); }) + error_of([&] { once.backward(); });
  };
  CHECK(contains(errors(), "create a TraceHolders before the forward"));
  const TraceHolders tracing;
  CHECK(contains(errors(), "That exp was called at verdicts.cpp:"));
  CHECK(contains(errors(), "That tanh was called at verdicts.cpp:"));
}

TEST_CASE("an allowance counts a storage that is older than the tensor that keeps it") {
  Tensors kept;
  Tensor last = zeros(100);
  const auto step = [&] {
    kept.push_back(last.detach());
    last = zeros(100);
  };
  CHECK(check_growth(step, {.allowed_bytes_per_step = 64}).grows());
  CHECK_FALSE(check_growth(step, {.allowed_bytes_per_step = 400}).grows());
}

TEST_CASE("a leak under a recursion of any shape is one leak") {
  std::mt19937 random(1);
  Tensors kept;
  const std::function<void(int)> descend = [&](int depth) {
    if (depth == 0) return kept.push_back(ones(8));
    if (random() % 2 == 0) return descend(depth - 1);
    descend(depth - 1);
  };
  CHECK(contains(only_line(check_growth([&] { descend(8); })), "kept.push_back"));
}

TEST_CASE("a ring is not blamed for what is copied out of it now and then") {
  std::deque<Tensor> ring;
  Tensors kept;
  int step = 0;
  const GrowthReport report = check_growth([&] {
    ring.push_back(randn(8));
    if (ring.size() > 3) ring.pop_front();
    if (++step % 7 == 0) kept.push_back(ring.back());
  });
  CHECK(contains(only_line(report), "kept.push_back"));
}

TEST_CASE("what cannot be called a leak yet gets a note") {
  Tensor mask;
  Tensors list;
  int step = 0;
  const GrowthReport report = check_growth([&] {
    mask = ones({++step, 10});
    list.push_back(zeros(1));
    if (step == 12) list.clear();
  });
  CHECK(report.verdict() == GrowthVerdict::flat);
  CHECK(contains(to_string(report), "or a tensor that is rebuilt larger each time"));
  CHECK(contains(to_string(report), "a pile is now higher than any that was let go"));
}
