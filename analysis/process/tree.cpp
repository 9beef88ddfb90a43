#include "tally/analysis/process/tree.h"

#include "tally/analysis/process/kernel_table.h"

namespace tally::detail {
namespace {

KernelTable status_of(int id) { return KernelTable("/proc/" + std::to_string(id) + "/status"); }

}  // namespace

bool ProcessTree::is_member(int id) {
  const auto [entry, is_new] = is_member_.try_emplace(id, false);
  if (is_new && id > 0) entry->second = is_member(static_cast<int>(status_of(id)["PPid:"].value_or(0)));
  return entry->second;
}

std::vector<Relative> ProcessTree::read() {
  std::vector<Relative> members;
  std::map<int, bool> alive;
  std::error_code error;
  for (std::filesystem::directory_iterator each("/proc", error), end; !error && each != end; each.increment(error)) {
    const int id = static_cast<int>(std::strtol(each->path().filename().c_str(), nullptr, 10));
    if (id <= 0 || !alive.emplace(id, is_member(id)).first->second) continue;
    const KernelTable status = status_of(id);
    if (const auto resident = status["VmRSS:"]) members.push_back({id, status.words("Name:"), *resident});
  }
  is_member_ = std::move(alive);  // numbers are used again
  return members;
}

}  // namespace tally::detail
