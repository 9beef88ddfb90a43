#include "tally/nn/live_modules.h"

#include <algorithm>
#include <mutex>

#include "tally/engine/core/spin_lock.h"

namespace tally::detail {
namespace {

constinit SpinLock modules_lock;
constinit LiveModule* newest_module = nullptr;

}  // namespace

LiveModule::LiveModule() noexcept {
  const std::lock_guard guard(modules_lock);
  older_ = newest_module;
  if (older_) older_->newer_ = this;
  newest_module = this;
}

LiveModule::~LiveModule() {
  const std::lock_guard guard(modules_lock);
  if (older_) older_->newer_ = newer_;
  (newer_ ? newer_->older_ : newest_module) = older_;
}

std::vector<LiveModule*> LiveModule::all_by_address() {
  std::vector<LiveModule*> all;
  {
    const std::lock_guard guard(modules_lock);
    for (LiveModule* module = newest_module; module; module = module->older_) all.push_back(module);
  }
  std::ranges::sort(all);
  return all;
}

}  // namespace tally::detail
