#include "tally/engine/autograd/hook.h"

#include <algorithm>
#include <mutex>

#include "tally/engine/core/spin_lock.h"

namespace tally {
namespace {
constinit detail::SpinLock hook_lock;  // hooks are few, so all lists share one
}

void HookHandle::remove() const {
  const std::shared_ptr<detail::HookSlot> slot = slot_.lock();
  Ref<detail::Hook> removed;  // dies outside the lock, since it may own other hooks
  const std::lock_guard guard(hook_lock);
  if (slot) removed = std::move(slot->hook);
}

namespace detail {

HookHandle HookList::add(Ref<Hook> hook, std::size_t output) {
  auto slot = std::allocate_shared<HookSlot>(Tallied<HookSlot>(), HookSlot{std::move(hook), output});
  const std::lock_guard guard(hook_lock);
  std::erase_if(slots_, [](const auto& old) { return !old->hook; });
  slots_.push_back(slot);
  return HookHandle(slot);
}

std::vector<Ref<Hook>> HookList::on(std::size_t output) const {
  std::vector<Ref<Hook>> hooks;
  const std::lock_guard guard(hook_lock);
  for (const auto& slot : slots_) {
    if (slot->hook && slot->output == output) hooks.push_back(slot->hook);
  }
  return hooks;
}

bool HookList::empty() const {
  const std::lock_guard guard(hook_lock);
  return std::ranges::none_of(slots_, [](const auto& slot) { return static_cast<bool>(slot->hook); });
}

void HookList::list_edges(EdgeVisitor& visit) const {
  const std::lock_guard guard(hook_lock);
  for (const auto& slot : slots_) visit(slot->hook, "hook");
}

}  // namespace detail
}  // namespace tally
