#include "tally/kernels/cpu/cores.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <string>
#include <thread>

#include "tally/kernels/cpu/cpu.h"
#include "tally/kernels/scalar.h"

namespace tally::kernels::cpu {
namespace {

// Version 2 has both numbers in one file, and version 1 a file for each. No limit is "max" or -1.
std::optional<int> quota_of_group(const std::filesystem::path& group) {
  Index quota = 0, period = 0;
  std::ifstream(group / "cpu.max") >> quota >> period;
  std::ifstream(group / "cpu.cfs_quota_us") >> quota;
  std::ifstream(group / "cpu.cfs_period_us") >> period;
  if (quota <= 0 || period <= 0) return std::nullopt;
  return static_cast<int>(std::min<Index>(ceil_div(quota, period), most_threads));
}

}  // namespace

int allowed_cores() {
  cpu_set_t set;
  if (sched_getaffinity(getpid(), sizeof set, &set) == 0) return CPU_COUNT(&set);
  return std::max(static_cast<int>(std::thread::hardware_concurrency()), 1);
}

std::optional<int> core_quota(const std::filesystem::path& root) {
  std::optional<int> least;
  std::ifstream groups(root / "proc/self/cgroup");
  // A line is "4:cpu,cpuacct:/a/b" or "0::/a/b". Each group on the way up has a say, and a container sees only the top.
  for (std::string number, controllers, path;
       std::getline(groups, number, ':') && std::getline(groups, controllers, ':') && std::getline(groups, path);) {
    for (std::filesystem::path group = path;; group = group.parent_path()) {
      const std::optional<int> quota = quota_of_group(root / "sys/fs/cgroup" / controllers / group.relative_path());
      if (quota && (!least || *quota < *least)) least = quota;
      if (!group.has_relative_path()) break;
    }
  }
  return least;
}

int default_thread_count() {
  const char* setting = std::getenv("OMP_NUM_THREADS");
  const long asked = setting ? std::strtol(setting, nullptr, 10) : 0;
  if (asked > 0) return static_cast<int>(std::min<long>(asked, most_threads));
  return std::min(allowed_cores(), core_quota("/").value_or(most_threads));
}

}  // namespace tally::kernels::cpu
