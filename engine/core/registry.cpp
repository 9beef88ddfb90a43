#include "tally/engine/core/registry.h"

#include <algorithm>
#include <mutex>

#include "tally/engine/core/ledger.h"
#include "tally/engine/core/observer.h"
#include "tally/engine/core/spin_lock.h"
#include "tally/engine/core/unrecorded.h"

namespace tally::detail {
namespace {

struct RegistryState {
  SpinLock lock;
  Ledger totals;
  HiddenPointer newest;
  std::atomic<std::uint64_t> serial = 0;  // written under the lock
  std::atomic<std::int64_t> container_bytes = 0;
};
constinit RegistryState registry;

// Objects whose last reference went while another was being deleted. They wait here instead of on the stack.
constinit thread_local Object* pending_deletes = nullptr;
constinit thread_local bool deleting = false;

// What glibc's malloc sets aside for a request.
std::int64_t chunk_bytes(std::size_t bytes) {
  return static_cast<std::int64_t>(std::max<std::size_t>(32, (bytes + 8 + 15) / 16 * 16));
}

void add_to_totals(ObjectKind kind, std::uint32_t size, std::int64_t count) {
  Ledger::Entry& entry = registry.totals.kinds[static_cast<std::size_t>(kind)];
  entry.count += count;
  entry.bytes += count * size;
  registry.totals.heap_bytes += count * chunk_bytes(size);
}

}  // namespace

constinit std::atomic<Observer*> active_observer = nullptr;
constinit thread_local PassedOver passed_over = PassedOver::nothing;

[[gnu::flatten]] void Registry::enrol(Object& object, std::size_t size) noexcept {
  object.size_ = static_cast<std::uint32_t>(size);
  if (Observer* watcher = observer()) watcher->object_made(object);
  const std::lock_guard guard(registry.lock);
  object.serial_ = last_serial() + 1;
  registry.serial.store(object.serial_, std::memory_order_relaxed);
  object.older_ = registry.newest;
  if (registry.newest) registry.newest->newer_ = &object;
  registry.newest = &object;
  add_to_totals(object.kind_, object.size_, 1);
}

[[gnu::flatten]] void Registry::destroy(Object* object) noexcept {
  if (Observer* watcher = observer()) watcher->object_dying(*object);
  {
    const std::lock_guard guard(registry.lock);
    (object->newer_ ? object->newer_->older_ : registry.newest) = object->older_;
    if (object->older_) object->older_->newer_ = object->newer_;
    add_to_totals(object->kind_, object->size_, -1);
  }
  object->older_ = pending_deletes;
  pending_deletes = object;
  if (deleting) return;
  deleting = true;
  while (Object* next = pending_deletes) {
    pending_deletes = next->older_;
    delete next;
  }
  deleting = false;
}

bool Registry::try_share(Object& object) noexcept {
  std::int32_t count = object.count_.load(std::memory_order_relaxed);
  while (count > 0 && !object.count_.compare_exchange_weak(count, count + 1, std::memory_order_acquire)) {
  }
  return count > 0;
}

void Registry::unshare(Object& object) noexcept {
  if (object.count_.fetch_sub(1, std::memory_order_acq_rel) == 1) destroy(&object);
}

std::uint64_t Registry::last_serial() noexcept { return registry.serial.load(std::memory_order_relaxed); }

void Registry::for_each(const std::function<bool(const Object&)>& visit) {
  const std::lock_guard guard(registry.lock);
  for (const Object* object = registry.newest; object && visit(*object);) object = object->older_;
}

Ledger Registry::totals() {
  const std::lock_guard guard(registry.lock);
  Ledger totals = registry.totals;
  totals.heap_bytes += registry.container_bytes.load(std::memory_order_relaxed);
  return totals;
}

void* take_tallied_block(std::size_t bytes) {
  void* block = Object::operator new(bytes);
  registry.container_bytes.fetch_add(chunk_bytes(bytes), std::memory_order_relaxed);
  return block;
}

void return_tallied_block(void* block, std::size_t bytes) noexcept {
  registry.container_bytes.fetch_sub(chunk_bytes(bytes), std::memory_order_relaxed);
  Object::operator delete(block);
}

}  // namespace tally::detail

namespace tally {

using detail::PassedOver, detail::Unrecorded;

void* Object::operator new(std::size_t bytes) {
  const Unrecorded own(PassedOver::all);
  return ::operator new(bytes);
}

void* Object::operator new(std::size_t bytes, std::align_val_t alignment) {
  const Unrecorded own(PassedOver::all);
  return ::operator new(bytes, alignment);
}

void Object::operator delete(void* object) noexcept {
  const Unrecorded own(PassedOver::all);
  ::operator delete(object);
}

void Object::operator delete(void* object, std::align_val_t alignment) noexcept {
  const Unrecorded own(PassedOver::all);
  ::operator delete(object, alignment);
}

}  // namespace tally
