#include "tally/analysis/collect/tracer.h"

#include <algorithm>
#include <mutex>

#include "tally/analysis/collect/peak_recorder.h"
#include "tally/analysis/collect/survivors.h"
#include "tally/engine/autograd/saved.h"

namespace tally::detail {
namespace {

struct ThreadState {
  const void* loop_frame = nullptr;
  int hook_depth = 0;
  int operation_depth = 0;
  bool in_derivative = false;  // a built-in one, which calls no pack hook and so keeps nothing that it stores
  StackId operation_site = 0;  // of the innermost operation, or 0 after one inside it
  Operation outermost = {};
  Ancestor ancestor = {};  // the largest of what the outermost operation has read
  // The last new tensor that was stored, and its storage and node, by ObjectKind.
  std::array<std::uint64_t, 5> last_stored = {};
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

bool may_have_a_record(const Handle& handle, const Object* target) {
  return has_flag(target, Flag::has_local_records) ||
         (has_flag(target, Flag::has_records) && !dies_with_the_step(handle));
}

// Near enough: a wrong answer only changes which of two lines is preferred.
bool is_on_the_stack(const Handle& handle) {
  constexpr std::uintptr_t deepest = 1 << 18;
  return reinterpret_cast<std::uintptr_t>(&handle) - reinterpret_cast<std::uintptr_t>(__builtin_frame_address(0)) <
         deepest;
}

std::uint64_t& last_stored(ObjectKind kind) { return this_thread.last_stored[static_cast<std::size_t>(kind)]; }

void note_as_last_stored(const Object& object) {
  last_stored(object.kind()) = object.serial();
  if (object.kind() != ObjectKind::tensor) return;
  const auto& tensor = static_cast<const TensorImpl&>(object);
  last_stored(ObjectKind::storage) = tensor.storage->serial();
  last_stored(ObjectKind::node) = tensor.edge.node ? tensor.edge.node->serial() : 0;
}

}  // namespace

// All that one operation makes shares one stack, which is much cheaper than a stack for each.
StackId current_site() {
  if (this_thread.operation_depth == 0) return capture_stack();
  return this_thread.operation_site ? this_thread.operation_site : this_thread.operation_site = capture_stack();
}

class Tracer final : public Observer {
 public:
  static Tracer& instance() {
    static auto& tracer = *new Tracer;  // another thread may still be inside an event after tracing stops
    return tracer;
  }

  void start(Tracing& user);
  void stop(Tracing& user);
  void next_step(Tracing& user, std::uint64_t last_survivor, Tracing::Events& events);

  void handle_set(const Handle& handle, const Object* old, const Handle* source, bool moved) noexcept override;
  void handle_destroyed(const Handle& handle) noexcept override {
    if (!may_have_a_record(handle, handle.object())) return;
    const std::lock_guard guard(lock);
    stores.forget(handle);
  }
  void handle_released(const Handle& handle) noexcept override { set_blamed_site(*handle.object(), capture_stack()); }
  void object_made(const Object& object) noexcept override;
  void object_dying(const Object& object) noexcept override;
  void hook_begins() noexcept override { ++this_thread.hook_depth; }
  void hook_ends(const Object* hook) noexcept override;
  void history_used(const Handle& input, const Object& node) noexcept override;
  void history_rewritten(const Object& tensor) noexcept override {
    if (is_of_an_earlier_step(tensor)) set_blamed_site(tensor, current_site());
  }
  void node_ran(const Object& node) noexcept override {
    if (is_of_an_earlier_step(node)) set_flag(node, Flag::ran_later);
  }
  void node_recorded(const Object& node) noexcept override { PeakRecorder::note_saved(static_cast<const Node&>(node)); }
  void backward_begins() noexcept override { PeakRecorder::backward_begins(); }
  void backward_ends(bool retains_graph) noexcept override { PeakRecorder::backward_ends(retains_graph); }
  std::string lines_at_refusal() override { return PeakRecorder::lines_at_refusal(); }
  void operation_begins(const char* name, const Object* node) noexcept override;
  void operation_reads(const Handle& tensor) noexcept override;
  void operation_writes(const Object& storage) noexcept override {
    if (!is_of_an_earlier_step(storage)) inherit(static_cast<const Storage&>(storage));
  }
  void operation_ends() noexcept override;
  std::string line_of(const Object& node) override {
    const std::vector<SourceLine>& lines = user_lines(birthplace(node));
    return lines.empty() ? "" : short_name(lines[0]);
  }

  SpinLock lock;
  StoreTable stores;
  Lineages lineages;

 private:
  bool is_of_an_earlier_step(const Object& object) const {
    return object.serial() <= step_start_.load(std::memory_order_relaxed);
  }
  void inherit(const Storage& storage);

  Vector<Tracing*> users_;
  Vector<std::pair<const void*, const Handle*>> set_in_hooks_;  // with the thread that set it
  std::atomic<bool> traces_stores_ = false;
  // The newest serial number when this step began, and the newest survivor's of any check.
  std::atomic<std::uint64_t> step_start_ = 0, last_survivor_ = 0;
};

void Tracer::start(Tracing& user) {
  const std::lock_guard guard(lock);
  users_.push_back(&user);
  traces_stores_ = traces_stores_ || user.stores_;
  active_observer = this;
}

void Tracer::stop(Tracing& user) {
  const std::lock_guard guard(lock);
  this_thread.loop_frame = nullptr;
  std::erase(users_, &user);
  traces_stores_ = std::ranges::any_of(users_, &Tracing::stores_);
  if (!traces_stores_) stores = {};
  if (!users_.empty()) return;
  active_observer = nullptr;
  lineages = {};
  users_ = {};
}

void Tracer::next_step(Tracing& user, std::uint64_t last_survivor, Tracing::Events& events) {
  const std::uint64_t newest = Registry::last_serial();
  const std::lock_guard guard(lock);
  if (step_start_.exchange(newest) != newest) stores.next_step();  // two monitors may mark the same step
  user.last_survivor_ = last_survivor;
  last_survivor_ = std::max(last_survivor_.load(), last_survivor);
  events.deaths.clear();
  events.deaths.swap(user.deaths_);
  events.swellings = lineages.gains();
}

void Tracer::handle_set(const Handle& handle, const Object* old, const Handle* source, bool moved) noexcept {
  const Object* target = handle.object();
  const bool is_local = dies_with_the_step(handle), is_new = target && !is_of_an_earlier_step(*target);
  const bool is_store = is_traced(target) && !is_local && !this_thread.in_derivative;
  // A local needs its source's record only if that may tell of an earlier step, or of a container.
  const bool source_is_known = source && may_have_a_record(*source, target);
  const bool inherits = source_is_known && (is_store || !is_new || (moved && !is_on_the_stack(*source)));
  if (!is_store && !inherits && !(source_is_known && moved) && !may_have_a_record(handle, old)) return;
  const bool on_a_stack = is_on_the_stack(handle);
  if (is_store && is_new && !on_a_stack) note_as_last_stored(*target);
  if (!traces_stores_.load(std::memory_order_relaxed)) return;

  const StackId stack = is_store ? capture_stack() : 0;
  const std::lock_guard guard(lock);
  if (!traces_stores_) return;
  if (source_is_known && moved && !inherits) stores.forget(*source);
  stores.set({handle, inherits ? source : nullptr, moved, stack, on_a_stack, is_new});
  if (target && (is_store || inherits)) {
    set_flag(*target, Flag::has_records);
    // What this thread stores may be a local of another's loop.
    if (!is_store || !this_thread.loop_frame || users_.size() > 1) set_flag(*target, Flag::has_local_records);
  }
  if (is_store && this_thread.hook_depth > 0) set_in_hooks_.emplace_back(&this_thread, &handle);
}

void Tracer::object_made(const Object& object) noexcept {
  const bool is_users = object.kind() == ObjectKind::user || object.kind() == ObjectKind::hook;
  set_birthplace(object, is_users ? capture_stack() : current_site());
  if (object.kind() == ObjectKind::storage) inherit(static_cast<const Storage&>(object));
}

void Tracer::inherit(const Storage& storage) {
  if (!this_thread.ancestor.storage || this_thread.operation_depth == 0) return;
  const std::lock_guard guard(lock);
  if (!users_.empty()) lineages.derive(storage, this_thread.ancestor);
}

void Tracer::object_dying(const Object& object) noexcept {
  const bool survived = object.serial() <= last_survivor_.load(std::memory_order_relaxed);
  if (!survived && !has_flag(&object, Flag::has_lineage)) return;
  const std::lock_guard guard(lock);
  if (has_flag(&object, Flag::has_lineage)) lineages.forget(static_cast<const Storage&>(object));
  for (Tracing* user : users_) {
    if (object.serial() > user->last_survivor_) continue;
    user->deaths_.push_back({as_survivor(object), last_stored(object.kind()), has_flag(&object, Flag::ran_later)});
  }
}

void Tracer::hook_ends(const Object* hook) noexcept {
  --this_thread.hook_depth;
  const std::lock_guard guard(lock);
  std::erase_if(set_in_hooks_, [&](const auto& set) {
    if (set.first == &this_thread && hook) stores.give_to_hook(*set.second, *hook);
    return set.first == &this_thread;
  });
}

void Tracer::history_used(const Handle& input, const Object& node) noexcept {
  if (!is_of_an_earlier_step(node)) return;
  // For `total += loss`, the write is to blame and not the declaration.
  StackId site = blamed_site(*input.object());
  if (!site) {
    const std::lock_guard guard(lock);
    site = stores.carried_by(input);
  }
  if (site) set_blamed_site(node, site);
}

void Tracer::operation_begins(const char* name, const Object* node) noexcept {
  if (node) PeakRecorder::note_used(static_cast<const Node&>(*node));
  if (!this_thread.in_derivative) this_thread.operation_site = capture_stack();
  if (this_thread.operation_depth++ > 0) return;
  this_thread.in_derivative = node && !static_cast<const Node*>(node)->is_users && !active_packer;
  this_thread.ancestor = {};
  this_thread.outermost = {name, node ? birthplace(*node) : this_thread.operation_site, node != nullptr};
}

void Tracer::operation_reads(const Handle& tensor) noexcept {
  if (this_thread.in_derivative) return;
  const auto& self = static_cast<const TensorImpl&>(*tensor.object());
  const Storage& storage = self.storage->owner();
  const bool is_earlier = is_of_an_earlier_step(storage);
  if (is_earlier ? !birthplace(storage) : !has_flag(&storage, Flag::has_lineage)) return;
  const std::int64_t viewed = product(self.layout.sizes) * static_cast<std::int64_t>(element_size(self.dtype));
  if (std::cmp_less(viewed, storage.owned_bytes())) return;  // a sliding window
  const std::lock_guard guard(lock);
  const Ancestor ancestor =
      is_earlier ? lineages.of_earlier_step(storage, stores.carried_by(tensor)) : lineages.of_this_step(storage);
  if (ancestor.bytes > this_thread.ancestor.bytes) this_thread.ancestor = ancestor;
}

void Tracer::operation_ends() noexcept {
  if (--this_thread.operation_depth == 0) this_thread.in_derivative = false;
  if (!this_thread.in_derivative) this_thread.operation_site = 0;
}

Tracing::Tracing(bool stores) : stores_(stores) { Tracer::instance().start(*this); }
Tracing::~Tracing() { Tracer::instance().stop(*this); }

void Tracing::next_step(std::uint64_t last_survivor, Events& events) {
  this_thread.loop_frame = __builtin_frame_address(0);
  Tracer::instance().next_step(*this, last_survivor, events);
}

std::vector<Store> traced_stores() {
  const std::lock_guard guard(Tracer::instance().lock);
  return Tracer::instance().stores.stores();
}

std::optional<StackId> swelling_family_of(const Storage& storage) {
  const std::lock_guard guard(Tracer::instance().lock);
  return Tracer::instance().lineages.family_of(storage);
}

Operation outermost_operation() { return this_thread.operation_depth > 0 ? this_thread.outermost : Operation(); }

}  // namespace tally::detail
