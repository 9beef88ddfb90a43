// How many threads this process can keep busy.
#pragma once

#include <filesystem>
#include <optional>

namespace tally::kernels::cpu {

int allowed_cores();  // by the main thread's CPU affinity

// The cores' worth of time, rounded up, that this process's control groups allow. `root` is that of the file system.
std::optional<int> core_quota(const std::filesystem::path& root);

// OMP_NUM_THREADS if that starts with a number of threads, and otherwise the lesser of the two above.
int default_thread_count();

}  // namespace tally::kernels::cpu
