#include "tally/analysis/process/heap_hooks.h"

#include <dlfcn.h>
#include <link.h>
#include <malloc.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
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

void fill_filter() {
  static constinit std::array<std::uint64_t, filter_words> words = {};
  words = {};
  for (const Listener& each : all_listeners()) {
    for (const auto& entry : each.record->blocks().entries())
      words[filter_bit(entry.key) / 64] |= std::uint64_t{1} << filter_bit(entry.key) % 64;
  }
  for (std::size_t i = 0; i < filter_words; ++i) may_be_followed[i].store(words[i], std::memory_order_relaxed);
}

// Other handlers may allocate while we hold the lock. A child has no steps, until it makes a record of its own.
void prepare_for_forks() {
  static constinit thread_local PassedOver before = PassedOver::nothing;
  static constexpr auto resume = [] {
    heap_lock.unlock();
    switch_lock.unlock();
    passed_over = before;
  };
  pthread_atfork(
      [] {
        before = std::exchange(passed_over, PassedOver::all);
        switch_lock.lock();
        heap_lock.lock();
      },
      resume,
      [] {
        listener_count = 0;
        most_heard = Listening::no;
        resume();
      });
}

}  // namespace

void HeapCall::frees(void* block) {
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
  tell_records([&](HeapRecord& record, bool is_open) {
    if (const HeapPlace place = record.freed(address, successor)) return void(inherited_ = place);
    if (is_open && has_size && inside_.before() == PassedOver::nothing) record.freed_older(size());
  });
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
    bool wants_birth = false;
    tell_records([&](HeapRecord& record, bool is_open) { wants_birth |= is_open && record.allocated(allocation); });
    if (!wants_birth) return block;
    const Addresses stack = stack_from(caller_);  // with no lock, since the unwinder may take the loader's
    tell_records([&](HeapRecord& record, bool /*is_open*/) { record.describe(address, {stack, context.describe()}); });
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
  {
    const std::lock_guard guard(heap_lock);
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
  return true;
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
