#include "tally/analysis/collect/heap_watch.h"

#include "tally/analysis/balance/known_caches.h"
#include "tally/analysis/collect/stacks.h"
#include "tally/analysis/collect/tracer.h"
#include "tally/analysis/process/meters.h"
#include "tally/engine/core/fail.h"
#include "tally/engine/core/ledger.h"
#include "tally/engine/core/library_counts.h"
#include "tally/engine/memory/runtime.h"

namespace tally::detail {
namespace {

class EngineContext final : public HeapContext {
 public:
  struct Call {
    StackId stack = 0;
    Operation operation = {};
  };

  static EngineContext& instance() {
    static auto& context = *new EngineContext;
    return context;
  }

  HeapPlace place(std::uintptr_t /*caller*/, std::uintptr_t /*depth*/) override { return key_of(here()); }
  std::uint32_t describe() override {
    if (const std::uint32_t* known = numbers_.find(key_of(last_))) return *known;
    calls_.push_back(last_);
    numbers_.set(key_of(last_), static_cast<std::uint32_t>(calls_.size() - 1));
    return static_cast<std::uint32_t>(calls_.size() - 1);
  }
  Call call(std::uint32_t number) const {
    Call found;
    with_heap_locked([&] { found = calls_[number]; });
    return found;
  }

 private:
  EngineContext() { capture_stack(); }  // which makes its tables, before a hook would

  static const Call& here() { return last_ = {capture_stack(), outermost_operation()}; }
  static HeapPlace key_of(const Call& call) {
    const Operation& operation = call.operation;
    const std::uint64_t stacks = mixed(std::uint64_t{call.stack} << 32 | operation.site, 0);
    return mixed(mixed(stacks, reinterpret_cast<std::uintptr_t>(operation.name)), operation.is_backward) | 1;
  }

  static thread_local Call last_;
  OwnMemory memory_;
  FlatTable<std::uint32_t> numbers_{&memory_.pool};
  std::pmr::vector<Call> calls_{&memory_.pool};
};
constinit thread_local EngineContext::Call EngineContext::last_;

// A loop of tensors allocates only a few other blocks in a step, so its first window hardly ever closes.
constexpr std::int64_t blocks_in_a_window = 1 << 20;

}  // namespace

HeapWatch::HeapWatch(const GrowthOptions& options)
    : floor_(options.foreign_floor),
      windows_(EngineContext::instance(), {.blocks_in_first = blocks_in_a_window,
                                           .blocks_in_later = blocks_in_a_window / 8,
                                           .least_rate = floor_,
                                           .places_are_stacks = true,
                                           .warmup = options.warmup}) {
  library_counts().book = book_heap_of;
  windows_.begin_step(1);
}

std::optional<std::int64_t> HeapWatch::step(std::int64_t step) {
  constexpr std::int64_t per_doubling = 32;  // readings of the meters
  windows_.end_step();
  if (step >= next_meters_ && windows_.is_available() && !windows_.is_open()) {
    next_meters_ = step + 1 + step / per_doubling;
    const Meters meters = read_meters();
    const std::int64_t objects = ledger().heap_bytes;
    std::int64_t own = objects + windows_.own_bytes();
    for (const Device device : devices_in_use())
      own += device.type() == DeviceType::cpu ? runtime(device).allocator.levels().reserved : 0;
    windows_.take_meters(meters.heap_used ? *meters.heap_used - objects : Meters::Reading(),
                         meters.resident ? *meters.resident - own : Meters::Reading());
  }
  const std::int64_t bytes = windows_.recorded_bytes();
  windows_.begin_step(step + 1);
  return windows_.is_available() ? std::optional(bytes) : std::nullopt;
}

std::vector<NativePile> HeapWatch::piles(std::vector<std::string>& notes) const {
  const std::vector<HeapPile> piles = windows_.piles();
  double rate = 0;
  for (const HeapPile& pile : piles) rate += pile.trend.rate;
  if (rate <= floor_) return {};

  std::vector<Addresses> stacks;
  stacks.reserve(piles.size());
  for (const HeapPile& pile : piles) stacks.push_back(pile.birth.value_or(Birth()).stack);
  const std::vector<NamedStack> named = names_of(stacks);
  std::vector<NativePile> found;
  for (std::size_t i = 0; i < piles.size(); ++i) {
    const Trend& trend = piles[i].trend;
    const std::optional<Birth>& birth = piles[i].birth;
    const Operation operation = birth ? EngineContext::instance().call(birth->context).operation : Operation();
    const NativeCache* cache = native_cache_in(named[i].whole);
    found.push_back({.lines = operation.site ? user_lines(operation.site) : named[i].lines,
                     .operation = operation.name
                                      ? text("{} {}", operation.name, operation.is_backward ? "backward" : "forward")
                                      : "",
                     .native_stack = named[i].frames,
                     .cache = cache ? cache->what : "",
                     .rate = trend.rate,
                     .since = trend.since,
                     .bytes = trend.gain,
                     .began_late = trend.began_late});
  }
  excuse_known_caches(found, notes);
  return merged_by_line(std::move(found));
}

}  // namespace tally::detail
