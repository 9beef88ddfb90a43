#include "tally/analysis/collect/tracer.h"

#include <algorithm>
#include <limits>
#include <map>
#include <mutex>
#include <tuple>
#include <unordered_map>

#include "tally/analysis/collect/heap.h"
#include "tally/engine/tensor/impl.h"

namespace tally::detail {
namespace {

template <class Key, class Value>
using Table = std::unordered_map<Key, Value, std::hash<Key>, std::equal_to<>, Tallied<std::pair<const Key, Value>>>;

constexpr std::int64_t most_heap_readings = 20'000;  // about a second's worth

struct ThreadState {
  const void* loop_frame = nullptr;
  int hook_depth = 0;
  int operation_depth = 0;
  bool measuring = false;
  HeapRise operation = {};
};
constinit thread_local ThreadState this_thread;

// Only the engine holds storages and nodes, and it lists those edges itself.
bool is_traced(const Object* object) {
  return object && object->kind() != ObjectKind::storage && object->kind() != ObjectKind::node;
}

bool dies_with_the_step(const Handle& handle) {
  const void* address = &handle;
  return std::less<>()(address, this_thread.loop_frame) &&
         std::less<const void*>()(__builtin_frame_address(0), address);
}

// Near enough: a wrong answer only changes which of two lines is preferred.
bool is_on_the_stack(const Handle& handle) {
  constexpr std::uintptr_t deepest = 1 << 18;
  return reinterpret_cast<std::uintptr_t>(&handle) - reinterpret_cast<std::uintptr_t>(__builtin_frame_address(0)) <
         deepest;
}

class Tracer final : public Observer {
 public:
  static Tracer& instance() {
    static auto& tracer = *new Tracer;  // another thread may still be inside an event after tracing stops
    return tracer;
  }

  void start() {
    const std::lock_guard guard(lock_);
    if (users_++ == 0) active_observer = this;
  }

  void stop() {
    const std::lock_guard guard(lock_);
    this_thread.loop_frame = nullptr;
    if (--users_ > 0) return;
    active_observer = nullptr;
    measuring_ = false;
    books_ = {};
  }

  bool next_step(bool measure_heap) {
    const std::uint64_t newest = Registry::last_serial();
    const std::lock_guard guard(lock_);
    if (step_start_.exchange(newest) != newest) ++step_;  // two monitors may mark the same step
    return measuring_ = measure_heap && books_.heap_readings < most_heap_readings;
  }

  Trace snapshot() {
    Trace trace;
    const std::lock_guard guard(lock_);
    for (const auto& [handle, record] : books_.handles) {
      trace.stores.push_back({reinterpret_cast<std::uintptr_t>(handle), record.target, record.hook, record.order,
                              record.local ? 0 : site_of(record), record.made_at, record.moved_from});
    }
    for (const auto& [stack, pattern] : books_.patterns) {
      if (pattern.rises >= 3 && pattern.falls == 0) trace.swelling.push_back(stack);
    }
    trace.carries.assign(books_.carries.begin(), books_.carries.end());
    for (const auto& [key, bytes] : books_.heap) {
      trace.heap.push_back({std::get<0>(key), std::get<1>(key), std::get<2>(key), bytes});
    }
    return trace;
  }

  void handle_set(const Handle& handle, const Handle* source, bool moved) noexcept override;
  void handle_destroyed(const Handle& handle) noexcept override {
    if (!is_traced(handle.object())) return;
    const std::lock_guard guard(lock_);
    books_.handles.erase(&handle);
  }
  void handle_released(const Handle& handle) noexcept override { Registry::note(*handle.object()) = capture_stack(); }
  void object_made(const Object& object) noexcept override {
    if (object.kind() == ObjectKind::node || object.kind() == ObjectKind::user)
      Registry::note(object) = capture_stack();
  }
  void hook_begins() noexcept override;
  void hook_ends(const Object* hook) noexcept override;
  void history_used(const Handle& input, const Object& node) noexcept override;
  void history_rewritten(const Object& tensor) noexcept override {
    if (tensor.serial() <= step_start_) Registry::note(tensor) = capture_stack();
  }
  void operation_begins(const char* name, const Object* node) noexcept override;
  void operation_ends() noexcept override;

 private:
  // A handle inherits its source's record, and adds its own stack unless it is a short-lived local.
  struct Record {
    std::uint64_t target = 0, hook = 0, order = 0;
    std::int64_t step = 0;
    std::optional<std::int64_t> first_step = {};  // of the first store in its line, if that was traced
    StackId stack = 0, earlier = 0, first = 0;
    StackId carried = 0;     // the last store in an earlier step
    StackId made_at = 0;     // the store that made this reference, which has only been moved since
    StackId moved_from = 0;  // the first container that it has been moved out of since then
    bool contained = false;  // it has been somewhere other than a stack
    bool local = false;
    std::size_t bytes = 0;  // of a tensor's storage
  };
  // What one stack has been seen to do.
  struct StorePattern {
    // Moving handles of several ages is a container at work (erase, resize, sort), and no store.
    std::int64_t youngest = std::numeric_limits<std::int64_t>::max(), oldest = 0;
    bool shuffles() const { return oldest >= 2 && youngest < oldest; }

    int rises = 0, falls = 0;  // in the size of a tensor over the one that it replaced
  };
  using OperationKey = std::tuple<const char*, bool, StackId>;
  struct Books {
    Table<const Handle*, Record> handles;
    Table<StackId, StorePattern> patterns;
    Vector<Trace::Carry> carries;
    Vector<std::pair<const ThreadState*, const Handle*>> set_in_hooks;
    std::map<OperationKey, std::int64_t, std::less<>, Tallied<std::pair<const OperationKey, std::int64_t>>> heap;
    std::int64_t heap_readings = 0;
  };

  StackId site_of(const Record& record) const {
    for (const StackId stack : {record.stack, record.earlier}) {
      const auto pattern = books_.patterns.find(stack);
      if (stack && (pattern == books_.patterns.end() || !pattern->second.shuffles())) return stack;
    }
    return record.first;
  }
  StackId carried_by(const Record& record) const { return record.step < step_ ? site_of(record) : record.carried; }
  void note_pattern(const Record& record, const Handle& handle, bool moved);

  std::mutex lock_;
  int users_ = 0;
  std::uint64_t stores_ = 0;
  std::int64_t step_ = 0;
  std::atomic<std::uint64_t> step_start_ = 0;  // the newest serial number when this step began
  std::atomic<bool> measuring_ = false;
  Books books_;
};

void Tracer::handle_set(const Handle& handle, const Handle* source, bool moved) noexcept {
  const Object* target = handle.object();
  if (target && !is_traced(target)) return;
  const StackId stack = target && !dies_with_the_step(handle) ? capture_stack() : 0;

  const std::lock_guard guard(lock_);
  if (users_ == 0) return;
  const auto found = books_.handles.find(source);
  const bool inherits = found != books_.handles.end();
  Record record = inherits ? found->second : Record();
  if (inherits && moved) books_.handles.erase(found);
  if (!target || (!stack && !inherits)) {
    books_.handles.erase(&handle);
    return;
  }
  record.hook = 0;
  record.local = !stack;
  if (stack) {
    record = {.target = target->serial(),
              .order = ++stores_,
              .step = step_,
              .first_step = inherits                         ? record.first_step
                            : target->serial() > step_start_ ? std::optional(step_)
                                                             : std::nullopt,
              .stack = stack,
              .earlier = site_of(record),
              .first = record.contained ? record.first : stack,
              .carried = carried_by(record),
              .made_at = inherits && moved ? record.made_at : stack,
              .moved_from = !record.contained || !moved ? 0
                            : record.moved_from         ? record.moved_from
                                                        : record.stack,
              .contained = record.contained || !is_on_the_stack(handle)};
    if (this_thread.hook_depth > 0) books_.set_in_hooks.emplace_back(&this_thread, &handle);
    if (target->kind() == ObjectKind::tensor)
      record.bytes = static_cast<const TensorImpl*>(target)->storage->owner().owned_bytes();
    note_pattern(record, handle, moved);
  }
  books_.handles[&handle] = record;
}

void Tracer::note_pattern(const Record& record, const Handle& handle, bool moved) {
  StorePattern& pattern = books_.patterns[record.stack];
  if (moved && record.first_step) {
    pattern.youngest = std::min(pattern.youngest, step_ - *record.first_step);
    pattern.oldest = std::max(pattern.oldest, step_ - *record.first_step);
  }
  if (const auto replaced = books_.handles.find(&handle); replaced != books_.handles.end()) {
    pattern.rises += record.bytes > replaced->second.bytes;
    pattern.falls += record.bytes < replaced->second.bytes;
  }
}

void Tracer::hook_begins() noexcept { ++this_thread.hook_depth; }

void Tracer::hook_ends(const Object* hook) noexcept {
  --this_thread.hook_depth;
  const std::lock_guard guard(lock_);
  std::erase_if(books_.set_in_hooks, [&](const auto& set) {
    if (set.first != &this_thread) return false;
    const auto found = books_.handles.find(set.second);
    if (hook && found != books_.handles.end() && found->second.target != hook->serial())
      found->second.hook = hook->serial();
    return true;
  });
}

void Tracer::history_used(const Handle& input, const Object& node) noexcept {
  if (node.serial() > step_start_) return;
  const std::lock_guard guard(lock_);
  // For `total += loss`, the write is to blame and not the declaration.
  StackId site = noted_site(*input.object());
  if (const auto found = books_.handles.find(&input); !site && found != books_.handles.end()) {
    site = carried_by(found->second);
  }
  Vector<Trace::Carry>& carries = books_.carries;
  const bool repeated = !carries.empty() && carries.back().site == site && carries.back().node == node.serial();
  if (users_ > 0 && site && !repeated) carries.push_back({site, node.serial()});
}

// Only outermost operations are measured: they are the ones that the user called.
void Tracer::operation_begins(const char* name, const Object* node) noexcept {
  if (this_thread.operation_depth++ > 0) return;
  this_thread.measuring = measuring_;
  if (!this_thread.measuring) return;
  const StackId site = node ? noted_site(*node) : capture_stack();
  this_thread.operation = {name, node != nullptr, site, foreign_heap_bytes().value_or(0)};
}

void Tracer::operation_ends() noexcept {
  if (--this_thread.operation_depth > 0 || !this_thread.measuring) return;
  const HeapRise& began = this_thread.operation;
  const std::int64_t rise = foreign_heap_bytes().value_or(0) - began.bytes;
  const std::lock_guard guard(lock_);
  if (users_ == 0) return;
  if (++books_.heap_readings >= most_heap_readings) measuring_ = false;
  books_.heap[{began.operation, began.backward, began.site}] += rise;
}

}  // namespace

Tracing::Tracing() { Tracer::instance().start(); }
Tracing::~Tracing() { Tracer::instance().stop(); }

bool Tracing::next_step(bool measure_heap) {
  this_thread.loop_frame = __builtin_frame_address(0);
  return Tracer::instance().next_step(measure_heap);
}

Trace current_trace() { return Tracer::instance().snapshot(); }
StackId noted_site(const Object& object) { return Registry::note(object).load(std::memory_order_relaxed); }

}  // namespace tally::detail
