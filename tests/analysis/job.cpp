// One verdict on several processes, with no Python.
#include "tally/analysis/job/job.h"

#include <unistd.h>

#include <functional>

#include "tally/analysis/balance/alarm.h"
#include "tally/catch.h"

using namespace tally;
using namespace tally::detail;

namespace {

Account level_account(const std::string& process, std::int64_t steps = 40) {
  return {.steps = steps,
          .kind = Account::Steps::of_a_model,
          .judgement = {.verdict = verdict_from(false, false, steps >= fewest_steps)},
          .balance = {.process = process},
          .is_final = true};
}

// As it arrives, in JSON.
Account leaky_account(const std::string& process, int line) {
  Account account = level_account(process);
  account.judgement.verdict = GrowthVerdict::grows;
  account.is_final = false;
  account.charges.push_back({{.cause = Cause::kept_tensors, .lines = {{"a.py", line}}, .holder = "kept"}, true});
  return account_from(to_json(account));
}

// The verdict on a flat script, whose child has this many MiB at each of 100 readings, or has ended.
GrowthVerdict verdict_beside(const std::function<std::int64_t(int)>& mebibytes) {
  Job job;
  job.take(1, level_account(""));
  for (int at = 0; at < 100; ++at) {
    std::vector<Relative> alive = {{1, "python", 1 << 20}};
    if (mebibytes(at) > 0) alive.push_back({2, "child", mebibytes(at) << 20});
    job.take(at, alive);
  }
  return job.account().judgement.verdict;
}

}  // namespace

TEST_CASE("a job has the findings of all its processes, and each once") {
  Job job;
  job.take(1, level_account(""));
  std::size_t news = 0;
  for (int worker = 0; worker < 50; ++worker) {
    news += job.take(2 + worker, leaky_account(worker % 2 == 0 ? "even" : "odd", 7)).size();
    job.take(worker, std::vector<Relative>{{1}});
  }
  const GrowthReport report = report_of(job.account());
  CHECK(news == 1);
  CHECK(report.verdict() == GrowthVerdict::grows);
  REQUIRE(report.findings().size() == 2);
  CHECK(report.findings()[0].process != report.findings()[1].process);
  CHECK(to_string(report).find(", and 1 more") != std::string::npos);
}

TEST_CASE("the headline and the first finding name the same process") {
  Job job;
  Account faster = leaky_account("faster", 7), older = leaky_account("older", 7);
  faster.balance.bytes_a_step = 2;
  older.charges[0].finding.tensor_bytes = 100;
  job.take(1, faster);
  job.take(2, older);
  const std::string said = to_string(report_of(job.account()));
  CHECK(said.find(", in faster\n") != std::string::npos);
  CHECK(said.find("faster, and 1 more") != std::string::npos);
}

TEST_CASE("only the process that had a finding withdraws it") {
  Job job;
  job.take(1, leaky_account("", 7));
  CHECK(job.take(2, level_account("other")).empty());
  CHECK(job.take(1, level_account("")).at(0).starts_with("withdrawn: kept"));
}

TEST_CASE("a launcher's loops do not make a short job flat") {
  Job job;
  Account launcher = level_account("");
  launcher.kind = Account::Steps::of_plain_loops;
  job.take(1, launcher);
  job.take(2, level_account("rank 0", 3));
  CHECK(job.account().judgement.verdict == GrowthVerdict::inconclusive);
  job.take(2, level_account("rank 0"));
  CHECK(job.account().judgement.verdict == GrowthVerdict::flat);
}

TEST_CASE("a plain loop leaks only if it goes on after a model has begun") {
  Account loop = leaky_account("", 7);
  loop.kind = Account::Steps::of_plain_loops;
  Job job;
  job.take(1, loop);
  job.take(2, level_account("trainer"));
  job.take(1, loop);
  CHECK(job.account().judgement.verdict == GrowthVerdict::flat);
  loop.steps *= 3;
  job.take(1, loop);
  CHECK(job.account().judgement.verdict == GrowthVerdict::grows);
}

TEST_CASE("a flat worker does not make an inconclusive one forgotten") {
  Account late = level_account("worker 1");
  late.judgement.verdict = GrowthVerdict::inconclusive;
  Job job;
  job.take(1, level_account("worker 0"));
  job.take(2, late);
  job.take(1, std::vector<Relative>());
  CHECK(job.account().judgement.verdict == GrowthVerdict::inconclusive);
}

TEST_CASE("a process that speaks before it is metered has not risen by all that it has") {
  Account early = level_account("");
  early.is_final = false;
  Job job;
  job.take(1, early);
  job.take(0, std::vector<Relative>{{1, "python", 200 << 20}});
  CHECK(job.account().judgement.verdict == GrowthVerdict::flat);
  job.take(1, std::vector<Relative>{{1, "python", 400 << 20}});
  CHECK(job.account().judgement.verdict == GrowthVerdict::inconclusive);
}

TEST_CASE("a child that is only metered must be level") {
  CHECK(verdict_beside([](int at) { return 100 + at; }) == GrowthVerdict::inconclusive);
  CHECK(verdict_beside([](int at) { return at < 80 ? 100 + at : 0; }) == GrowthVerdict::inconclusive);
  CHECK(verdict_beside([](int at) { return 100 + 5 * std::min(at, 40); }) == GrowthVerdict::flat);
  CHECK(verdict_beside([](int at) { return 100 + 9 * (at % 7); }) == GrowthVerdict::flat);
  CHECK(verdict_beside([](int at) { return at > 80 ? 20 * at : 0; }) == GrowthVerdict::flat);
}

TEST_CASE("the alarm rings for a floor that rises, and not for noise or one allocation") {
  const auto rings = [](const std::function<std::int64_t(std::int64_t)>& kibibytes) {
    Alarm alarm;
    for (std::int64_t step = 1; step < 200; ++step) {
      if (alarm.rings(step, {.heap_used = kibibytes(step) << 10})) return true;
    }
    return false;
  };
  CHECK(rings([](std::int64_t step) { return 4 * step; }));
  CHECK(!rings([](std::int64_t step) { return 900 * (step % 3); }));
  CHECK(!rings([](std::int64_t step) { return step / 4 + (step > 20 ? 9000 : 0); }));
}

TEST_CASE("a tree of processes has its root, and not the root's parent") {
  const std::vector<Relative> alive = ProcessTree(getpid()).read();
  REQUIRE(alive.size() == 1);
  CHECK(alive[0].id == getpid());
  CHECK(alive[0].resident > 0);
  CHECK(ProcessTree(getppid()).read().size() > 1);
}
