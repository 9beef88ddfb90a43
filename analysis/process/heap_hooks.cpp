#include "tally/analysis/process/heap_hooks.h"

#include <dlfcn.h>
#include <link.h>
#include <malloc.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <memory>
#include <mutex>

#include "tally/analysis/process/allocator_slots.h"
#include "tally/engine/core/spin_lock.h"

namespace tally::detail {
namespace {

struct Listener {
  HeapRecord* record = nullptr;
  Listening listening = Listening::no;
};

constinit SpinLock heap_lock;
constinit SpinLock switch_lock;  // taken first
constinit std::array<Listener, 16> listeners = {};
constinit std::size_t listener_count = 0;
constinit std::atomic<Listening> most_heard = Listening::no;
constinit std::atomic<HeapContext*> heap_context = nullptr;
constinit std::atomic<bool> is_describing = false;  // for good in a child that was forked meanwhile

// Between windows a few blocks are followed for long, and the frees of all others must not wait for the lock.
constexpr std::size_t filter_words = 1 << 12;
constinit std::array<std::atomic<std::uint64_t>, filter_words> may_be_followed = {};
std::size_t filter_bit(std::uintptr_t address) { return mixed(address, 0) % (64 * filter_words); }

struct HeapThread {
  std::uintptr_t last_block = 0;  // if its last call allocated
  std::int64_t* booked = nullptr;
};
constinit thread_local HeapThread heap_thread;

std::span<Listener> all_listeners() { return std::span(listeners).first(listener_count); }

void tell_records(const auto& tell) {
  const std::lock_guard guard(heap_lock);
  for (Listener& each : all_listeners()) {
    try {
      if (each.listening != Listening::no) tell(*each.record, each.listening == Listening::to_all);
    } catch (const std::bad_alloc&) {
      each.listening = Listening::no;
    }
  }
}

void take_birth(std::uintptr_t address, std::uintptr_t caller) {
  const Addresses stack = stack_from(caller);  // with no lock, since the unwinder may take the loader's
  tell_records([&](HeapRecord& record, bool /*is_open*/) {
    const std::unique_ptr<std::atomic<bool>, void (*)(std::atomic<bool>*)> guard(&is_describing,
                                                                                 [](auto* flag) { *flag = false; });
    is_describing = true;
    record.describe(address, {stack, heap_context.load()->describe()});
  });
}

void fill_filter() {
  static constinit std::array<std::uint64_t, filter_words> words = {};
  words = {};
  for (const Listener& each : all_listeners()) {
    for (const auto& entry : each.record->blocks().entries())
      words[filter_bit(entry.key) / 64] |= std::uint64_t{1} << filter_bit(entry.key) % 64;
  }
  for (std::size_t i = 0; i < filter_words; ++i) may_be_followed[i].store(words[i], std::memory_order_relaxed);
}

// The heap's lock is not held across a fork, since another handler may wait for a thread that frees. So a child leaves
// its parent's records alone. It has no steps either, until it makes a record of its own.
void prepare_for_forks() {
  pthread_atfork([] { switch_lock.lock(); }, [] { switch_lock.unlock(); },
                 [] {
                   listener_count = 0;
                   most_heard = Listening::no;
                   heap_lock.unlock();
                   switch_lock.unlock();
                 });
}

// In a step that goes on and on, as the rest of a script does after its loop.
void rest_if_all_are_spent() {
  const std::lock_guard guard(heap_lock);
  const auto has_room = [](const Listener& each) {
    return each.listening == Listening::to_all && !each.record->is_spent();
  };
  if (most_heard != Listening::to_all || std::ranges::any_of(all_listeners(), has_room)) return;
  fill_filter();
  most_heard = Listening::to_frees;
}

}  // namespace

void HeapCall::frees(void* block, std::size_t unmapped) {
  const auto address = reinterpret_cast<std::uintptr_t>(block);
  const Listening heard = most_heard.load(std::memory_order_acquire);
  if (heard == Listening::no || inside_.before() == PassedOver::all || !block) return;
  if (const std::size_t bit = filter_bit(address);
      heard == Listening::to_frees && !(may_be_followed[bit / 64].load(std::memory_order_relaxed) >> bit % 64 & 1))
    return;
  const auto size = [&] { return static_cast<std::int64_t>(malloc_usable_size(block)); };
  const bool has_size = allocator_ == Allocator::heap;
  if (heap_thread.booked && has_size) *heap_thread.booked -= size();
  const std::uintptr_t successor = has_size ? std::exchange(heap_thread.last_block, 0) : 0;
  bool wants_birth = false;
  tell_records([&](HeapRecord& record, bool is_open) {
    if (record.trimmed(address, static_cast<std::int64_t>(unmapped))) return;
    const HeapPlace place = record.freed(address, successor);
    wants_birth |= record.wants_birth_of(successor);
    if (place != 0) inherited_ = place;
    if (place == 0 && is_open && has_size && inside_.before() == PassedOver::nothing) record.freed_older(size());
  });
  if (wants_birth) take_birth(successor, caller_);
}

void* HeapCall::allocated(void* block, std::size_t bytes) {
  if (most_heard.load(std::memory_order_acquire) != Listening::to_all || inside_.before() == PassedOver::all || !block)
    return block;
  if (heap_thread.booked && allocator_ == Allocator::heap)
    *heap_thread.booked += static_cast<std::int64_t>(malloc_usable_size(block));
  if (inside_.before() != PassedOver::nothing) return block;
  const auto address = reinterpret_cast<std::uintptr_t>(block);
  heap_thread.last_block = allocator_ == Allocator::heap ? address : 0;
  HeapContext& context = *heap_context.load(std::memory_order_relaxed);
  // A thread's variables lie at a fixed distance from its stack.
  const std::uintptr_t depth =
      reinterpret_cast<std::uintptr_t>(&heap_thread) - reinterpret_cast<std::uintptr_t>(__builtin_frame_address(0));
  try {
    const HeapRecord::Allocation allocation = {address, static_cast<std::int64_t>(bytes), allocator_,
                                               inherited_ ? inherited_ : context.place(caller_, depth) | 1,
                                               inherited_ != 0 && allocator_ == Allocator::heap};
    bool wants_birth = false, is_spent = false;
    tell_records([&](HeapRecord& record, bool is_open) {
      wants_birth |= is_open && record.allocated(allocation);
      is_spent |= is_open && record.is_spent();
    });
    if (is_spent) rest_if_all_are_spent();
    if (wants_birth) take_birth(address, caller_);
  } catch (const std::bad_alloc&) {  // the block goes unrecorded
  }
  return block;
}

bool listen(HeapRecord& record, Listening listening, HeapContext& context) {
  const Unrecorded own(PassedOver::all);
  [[maybe_unused]] static const bool is_prepared = (prepare_for_forks(), true);
  const std::lock_guard switching(switch_lock);
  if (listening != Listening::no && !can_hook_allocator()) return false;
  heap_context = &context;
  Listening most = Listening::no;
  bool is_heard = true;
  {
    const std::lock_guard guard(heap_lock);
    is_heard = !is_describing;
    if (!is_heard) listening = Listening::no;
    const auto at = static_cast<std::size_t>(std::ranges::find(all_listeners(), &record, &Listener::record) -
                                             all_listeners().begin());
    if (at == listeners.size()) return false;
    const bool has_changed = at == listener_count || listeners[at].listening != listening;
    listener_count += at == listener_count;
    listeners[at] = {&record, listening};
    if (listening == Listening::no) listeners[at] = listeners[--listener_count];
    for (const Listener& each : all_listeners()) most = std::max(most, each.listening);
    if (most == Listening::to_frees && has_changed) fill_filter();
    most_heard = most;
  }
  try {
    hook_allocator(most != Listening::no);
  } catch (const std::bad_alloc&) {  // the hooks stay as they are
  }
  return is_heard;
}

bool is_listening(const HeapRecord& record) {
  const std::lock_guard guard(heap_lock);
  return std::ranges::any_of(
      all_listeners(), [&](const Listener& each) { return each.record == &record && each.listening != Listening::no; });
}

void with_heap_locked(const std::function<void()>& work) {
  const Unrecorded own(PassedOver::all);
  const std::lock_guard guard(heap_lock);
  work();
}

std::int64_t book_heap_of(const std::function<void()>& work) {
  struct Booking {
    ~Booking() { heap_thread.booked = nullptr; }
    std::int64_t bytes = 0;
  } booking;
  const Unrecorded own;
  heap_thread.booked = &booking.bytes;
  work();
  return booking.bytes;
}

}  // namespace tally::detail
