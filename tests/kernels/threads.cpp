// The kernels' threads, and how many there are by default.
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <filesystem>
#include <fstream>
#include <map>
#include <thread>

#include "harness.h"
#include "tally/kernels/cpu/cores.h"
#include "tally/kernels/cpu/parallel.h"

namespace tally::kernels::testing {
namespace {

// Whether two parts ran at once. Each waits for the other, for far longer than a thread takes to wake.
bool parts_meet() {
  std::atomic<int> arrived = 0;
  std::atomic<bool> met = true;
  cpu::for_parts(2, 2, [&](int, Index, Index) {
    ++arrived;
    for (int wait = 0; arrived < 2 && wait < 20'000; ++wait) usleep(1000);
    if (arrived < 2) met = false;
  });
  return met;
}

bool each_unit_runs_once(int parts, Index pieces, Index units) {
  std::vector<int> visits(units), in_part(parts);
  std::atomic<bool> shared_a_part = false;
  cpu::for_pieces(parts, pieces, units, [&](int part, Index begin, Index end) {
    if (in_part[part]++ > 0) shared_a_part = true;
    for (Index unit = begin; unit < end; ++unit) ++visits[unit];
    --in_part[part];
  });
  return !shared_a_part && std::ranges::count(visits, 1) == units;
}

std::optional<int> quota_with(const std::map<std::string, std::string>& files) {
  const std::filesystem::path root =
      std::filesystem::temp_directory_path() / ("tally-cgroups-" + std::to_string(getpid()));
  for (const auto& [name, text] : files) {
    std::filesystem::create_directories((root / name).parent_path());
    std::ofstream(root / name) << text;
  }
  const std::optional<int> quota = cpu::core_quota(root);
  std::filesystem::remove_all(root);
  return quota;
}

}  // namespace

TEST_CASE("every unit is done once, whoever calls and however many threads are asked for", "[kernels][threads]") {
  std::atomic<int> wrong = 0;
  const auto call_often = [&](unsigned seed) {
    Dice dice(seed);
    for (int i = 0; i < 500; ++i)
      wrong += !each_unit_runs_once(int(dice.among({2, 3, 7, 300})), dice.between(1, 60), dice.between(1, 400));
  };
  for (const int count : {2, 1, cpu::most_threads}) {
    const ThreadCount threads(count);
    std::thread other(call_often, 1);
    call_often(2);
    other.join();
  }
  CHECK(wrong == 0);
}

#ifndef __SANITIZE_THREAD__  // which forbids a forked child to start threads
TEST_CASE("helpers join in, in a forked child too", "[kernels][threads]") {
  const ThreadCount threads(2);
  const auto works = [] { return each_unit_runs_once(2, 8, 100) && (cpu::allowed_cores() == 1 || parts_meet()); };
  REQUIRE(works());
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    _exit(works() ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  CHECK(status == 0);
  CHECK(works());
}
#endif

TEST_CASE("the quota is the least of the control groups above the process", "[kernels][threads]") {
  const std::string self = "proc/self/cgroup", top = "sys/fs/cgroup/";
  CHECK(quota_with({}) == std::nullopt);
  CHECK(quota_with({{self, "0::/\n"}, {top + "cpu.max", "max 100000\n"}}) == std::nullopt);
  CHECK(quota_with({{self, "0::/\n"}, {top + "cpu.max", "150000 100000\n"}}) == 2);
  CHECK(quota_with(
            {{self, "0::/a/b\n"}, {top + "a/cpu.max", "300000 100000\n"}, {top + "a/b/cpu.max", "800000 100000\n"}}) ==
        3);
  for (const auto& [quota, cores] : std::map<std::string, std::optional<int>>{{"50000", 1}, {"-1", std::nullopt}}) {
    CHECK(quota_with({{self, "5:memory:/docker/1\n4:cpu,cpuacct:/docker/1\n"},
                      {top + "cpu,cpuacct/cpu.cfs_quota_us", quota},
                      {top + "cpu,cpuacct/cpu.cfs_period_us", "100000"}}) == cores);
  }
}

TEST_CASE("the default count follows OMP_NUM_THREADS, and otherwise the affinity", "[kernels][threads]") {
  std::vector<int> counts;
  cpu_set_t all = {}, one = {};
  sched_getaffinity(0, sizeof all, &all);
  CPU_SET(sched_getcpu(), &one);
  sched_setaffinity(0, sizeof one, &one);
  for (const char* setting : {"5", "3,2", "99999", "0", "many", ""}) {
    setenv("OMP_NUM_THREADS", setting, 1);
    counts.push_back(cpu::default_thread_count());
  }
  sched_setaffinity(0, sizeof all, &all);
  CHECK(counts == std::vector{5, 3, cpu::most_threads, 1, 1, 1});
}

}  // namespace tally::kernels::testing
