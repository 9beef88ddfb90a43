// Judges mixed loops, and counts the right verdicts and lines: test-mixed [LOOPS [FIRST_SEED]].
// With one loop, it prints that loop's report.
#include <algorithm>
#include <iostream>
#include <map>

#include "mixed.h"

namespace {

struct Plan {
  std::string words;
  std::vector<const Recipe*> parts;
  const Recipe* leak = nullptr;
  std::vector<bool> strikes;  // by step
};

void choose_batches(Training& t, Plan& plan) {
  switch (t.between(0, 3)) {
    case 0: t.batch_size = [] { return 8; }; break;
    case 1:
      t.batch_size = [&t] { return t.between(2, 40); };
      plan.words += ", random batches";
      break;
    case 2:
      t.batch_size = [&t] { return 4 + 60 * t.step / t.steps; };
      plan.words += ", sorted batches";
      break;
    default: t.batch_size = [&t] { return t.step > 0 && t.epoch_ends() ? 3 : 8; }; plan.words += ", a short last batch";
  }
}

// A leak strikes at least three times after the warm-up and before the last two steps. Fewer look like allocations.
void choose_strikes(Training& t, Plan& plan) {
  const bool ramps = plan.leak->verdict == GrowthVerdict::ramps;
  for (;;) {
    const int from = !ramps && t.between(0, 2) == 0 ? t.share(0.3, 0.8) : 1, pattern = ramps ? 0 : t.between(0, 5),
              period = t.between(2, 9);
    plan.strikes.assign(t.steps + 1, false);
    for (int step = from; step <= t.steps; ++step) {
      plan.strikes[step] = pattern == 3   ? step % period == 0
                           : pattern == 4 ? t.between(1, period) == 1
                           : pattern == 5 ? step % t.epoch < 2
                                          : true;
    }
    if (std::count(plan.strikes.begin() + t.steps / 6 + 1, plan.strikes.end() - 2, true) < 3) continue;
    const std::string one_in = std::to_string(period);
    plan.words += std::string("; leak: ") + plan.leak->name + " from step " + std::to_string(from) +
                  (pattern == 3   ? ", every " + one_in
                   : pattern == 4 ? ", at random, 1 in " + one_in
                   : pattern == 5 ? ", twice an epoch"
                                  : "");
    return;
  }
}

Plan plan_of(Training& t, int seed) {
  t.steps = seed % 10 == 9 ? 3000 : seed % 10 < 5 ? 30 : 300;
  t.epoch = std::max(8, t.share(0.05, 0.4));
  Plan plan = {std::to_string(t.steps) + " steps, epochs of " + std::to_string(t.epoch), {}, nullptr, {}};
  choose_batches(t, plan);
  for (const Recipe& practice : practices()) {
    if (t.between(0, 4) == 0) plan.parts.push_back(&practice);
  }
  if (t.between(0, 1) == 0) plan.parts.push_back(plan.leak = &leaks()[t.random() % leaks().size()]);
  std::shuffle(plan.parts.begin(), plan.parts.end(), t.random);
  for (const Recipe* part : plan.parts) plan.words += part == plan.leak ? "" : std::string(", ") + part->name;
  if (plan.leak) choose_strikes(t, plan);
  return plan;
}

GrowthReport run(Training& t, const Plan& plan) {
  std::vector<Part> parts;
  for (const Recipe* recipe : plan.parts) parts.push_back(recipe->make(t));
  optim::Adam optimizer(t.first.parameters());
  const int accumulation = t.between(0, 2) == 0 ? t.between(2, 5) : 1, extra_term = t.between(5, 50);

  GrowthMonitor monitor;
  for (t.step = 1; t.step <= t.steps; ++t.step) {
    const Tensor x = randn({t.batch_size(), Training::inputs});
    const Tensor hidden = t.first(x).tanh();
    Tensor loss = t.head(hidden).square().mean();
    if (t.step % extra_term == 0) loss = loss + t.head.weight.square().sum();
    loss.backward();
    if (t.step % accumulation == 0) {
      optimizer.step();
      optimizer.zero_grad();
    }
    const Tensor seen = loss.detach();
    for (std::size_t i = 0; i < parts.size(); ++i) {
      if (plan.parts[i] != plan.leak || plan.strikes[t.step]) parts[i]({x, hidden, loss, seen});
    }
    monitor.step();
  }
  return monitor.report();
}

enum Outcome : std::uint8_t { right_innocent, false_alarm, right_leak, wrong_line, wrong_verdict };

Outcome judge(int seed, bool print) {
  manual_seed(seed);
  Training t = {std::mt19937(seed)};
  const Plan plan = plan_of(t, seed);
  const GrowthReport report = run(t, plan);
  const std::vector<Finding>& found = report.findings();
  const auto is_true = [&](const Finding& finding) {
    return !finding.lines.empty() && finding.lines[0].text.ends_with(std::string("// @") + plan.leak->name);
  };
  const Outcome outcome = !plan.leak                               ? (report.grows() ? false_alarm : right_innocent)
                          : report.verdict() != plan.leak->verdict ? wrong_verdict
                          : found.size() == 1 && is_true(found[0]) ? right_leak
                                                                   : wrong_line;
  if (print || (outcome != right_innocent && outcome != right_leak)) {
    std::cout << "seed " << seed << ": " << report.verdict();
    for (const Finding& finding : found)
      std::cout << " [" << finding.cause << ' ' << (finding.lines.empty() ? "" : finding.lines[0].text) << ']';
    std::cout << "\n  " << plan.words << '\n' << (print ? to_string(report) : "") << std::flush;
  }
  return outcome;
}

}  // namespace

int main(int argc, char** argv) {
  const int loops = argc > 1 ? std::stoi(argv[1]) : 200, first = argc > 2 ? std::stoi(argv[2]) : 0;
  set_num_threads(1);
  std::map<Outcome, int> counts;
  for (int seed = first; seed < first + loops; ++seed) ++counts[judge(seed, loops == 1)];

  const int leaky = counts[right_leak] + counts[wrong_line] + counts[wrong_verdict];
  const int right = counts[right_innocent] + counts[right_leak] + counts[wrong_line];
  std::cout << right << " of " << loops << " verdicts are right, with " << counts[false_alarm] << " false alarms and "
            << counts[wrong_verdict] << " leaks misjudged. The true line is the only finding in " << counts[right_leak]
            << " of " << leaky << " leaks.\n";
  return 100 * right >= 99 * loops && 100 * counts[right_leak] >= 95 * leaky ? 0 : 1;
}
