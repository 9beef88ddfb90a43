#include "tally/analysis/collect/heap_watch.h"

#include "tally/analysis/balance/known_caches.h"
#include "tally/analysis/collect/stacks.h"
#include "tally/analysis/collect/tracer.h"
#include "tally/analysis/growth/judge.h"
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
      warmup_(options.warmup),
      windows_(EngineContext::instance(), {.blocks_in_first = blocks_in_a_window,
                                           .blocks_in_later = blocks_in_a_window / 8,
                                           .least_rate = floor_,
                                           .places_are_stacks = true,
                                           .warmup = options.warmup}) {
  library_counts().book = book_heap_of;
  windows_.begin_step(1);
}

void HeapWatch::read_totals(std::int64_t step) {
  constexpr std::int64_t per_doubling = 8, chunks_a_step = 10'000;  // a reading visits each of malloc's free chunks
  const std::optional<HeapReading> heap = read_heap();
  next_meters_ = step + 1 + step / per_doubling + (heap ? std::min(heap->free_chunks / chunks_a_step, step / 4) : 0);
  const Ledger books = ledger();
  Meters::Reading used, resident;
  if (heap) used = heap->used - books.heap_bytes - books.library.heap_bytes - own_bytes_;
  if (used) total_.add(step, *used - windows_.recorded_bytes());
  if (!windows_.is_open() && (resident = read_meters().resident)) {
    *resident -= books.heap_bytes + windows_.own_bytes();
    for (const Device device : devices_in_use())
      *resident -= device.type() == DeviceType::cpu ? runtime(device).allocator.levels().reserved : 0;
  }
  windows_.take_meters(used, resident);
}

std::optional<NativePile> HeapWatch::unrecorded(std::int64_t steps, double recorded_rate) const {
  constexpr double least_rate = 4096, least_gain = 1 << 20;
  if (total_.is_empty()) return {};
  const Trend trend = total_.count_trend(steps, warmup_.value_or(default_warmup(steps)));
  const double rate = trend.rate - recorded_rate, gain = rate * static_cast<double>(steps - trend.since);
  if (rate < std::max({least_rate, floor_, recorded_rate}) || gain < least_gain) return {};
  return NativePile{
      .rate = rate, .since = trend.since, .bytes = static_cast<std::int64_t>(gain), .began_late = trend.began_late};
}

std::optional<std::int64_t> HeapWatch::step(std::int64_t step) {
  windows_.end_step();
  if (step >= next_meters_) read_totals(step);
  const std::int64_t bytes = windows_.recorded_bytes();
  windows_.begin_step(step + 1);
  return windows_.is_available() ? std::optional(bytes) : std::nullopt;
}

std::vector<NativePile> HeapWatch::piles(std::int64_t steps, bool tensors_are_level,
                                         std::vector<std::string>& notes) const {
  const std::vector<HeapPile> piles = windows_.piles();
  double rate = 0;
  for (const HeapPile& pile : piles) rate += pile.trend.rate;
  // Tensors are in malloc's total too, if the allocator does not cache.
  std::vector<NativePile> found;
  if (std::optional<NativePile> rest = tensors_are_level ? unrecorded(steps, rate) : std::nullopt)
    found.push_back(*rest);
  if (rate <= floor_) return found;

  std::vector<Addresses> stacks;
  stacks.reserve(piles.size());
  for (const HeapPile& pile : piles) stacks.push_back(pile.birth.value_or(Birth()).stack);
  const std::vector<NamedStack> named = names_of(stacks);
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
