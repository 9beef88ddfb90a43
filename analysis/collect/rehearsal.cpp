#include "tally/analysis/collect/rehearsal.h"

#include <algorithm>
#include <unordered_set>

#include "tally/analysis/collect/peak_recorder.h"
#include "tally/analysis/collect/tracer.h"
#include "tally/engine/ops/random.h"
#include "tally/engine/tensor/storage.h"

namespace tally::detail {
namespace {

// Addresses above all of a meta device's, so that new segments lie clear of the adopted ones.
struct LaterAddresses final : kernels::Driver {
  void* allocate(std::size_t bytes) override {
    return reinterpret_cast<void*>(std::exchange(next, next + bytes));  // NOLINT(performance-no-int-to-ptr)
  }
  void free(void* /*data*/, std::size_t /*bytes*/) noexcept override {}
  std::uintptr_t next = std::uintptr_t{1} << 61;
};

void mark_free(Vector<SegmentInfo>& segments, const std::function<bool(std::uintptr_t)>& is_gone) {
  for (SegmentInfo& segment : segments) {
    for (BlockInfo& block : segment.blocks) block.requested = is_gone(block.address) ? 0 : block.requested;
  }
}

}  // namespace

Rehearsal::Rehearsal(const std::function<void(std::int64_t)>& step, const FitOptions& options)
    : step_(step),
      options_(options),
      runtime_(runtime(options.device)),
      outer_limit_(runtime_.allocator.limit()),
      outer_caching_(memory_caching()),
      outer_rng_state_(get_rng_state()),
      segments_(runtime_.allocator.segments()) {
  runtime_.allocator.set_limit(std::nullopt);
  runtime_.allocator.set_listener(this);
  set_memory_caching(false);  // or what the runs leave behind would pin segments that were sized for the largest batch
}

Rehearsal::~Rehearsal() {
  runtime_.after_allocation = nullptr;
  runtime_.allocator.set_listener(nullptr);
  runtime_.allocator.set_limit(outer_limit_);
  set_memory_caching(outer_caching_);
  set_rng_state(outer_rng_state_);
}

void Rehearsal::memory_event(Device /*device*/, Action action, std::uintptr_t address, std::size_t size) noexcept {
  if (action == Action::alloc) recorded_.push_back({blocks_[address] = next_block_++, size});
  if (action != Action::free_completed) return;
  if (const auto own = blocks_.extract(address)) {
    recorded_.push_back({own.mapped(), 0});
  } else {
    mark_free(segments_, [&](std::uintptr_t each) { return each == address; });  // old gradients, say
  }
}

Rehearsal::Trace Rehearsal::record(std::int64_t batch_size, int steps) {
  recorded_.clear();
  for (int i = 0; i < steps; ++i) cycle_.run([&] { step_(batch_size); });
  return std::exchange(recorded_, {});
}

// If the optimizer has stepped before, as when it is asked about a second limit, a fresh run would still make its
// state.
void Rehearsal::take_over_optimizer_state() {
  std::unordered_set<std::uintptr_t> addresses;
  Registry::for_each([&](const Object& object) {
    if (object.kind() != ObjectKind::storage) return true;
    const auto& storage = static_cast<const Storage&>(object);
    if (storage.is_optimizer_state && storage.device() == options_.device && storage.owned_bytes() > 0) {
      addresses.insert(reinterpret_cast<std::uintptr_t>(storage.data()));
      kept_.push_back({{next_block_++, storage.owned_bytes()}});
    }
    return true;
  });
  std::ranges::reverse(kept_);
  mark_free(segments_, [&](std::uintptr_t address) { return addresses.contains(address); });
}

void Rehearsal::warm_up() {
  take_over_optimizer_state();
  const Trace first = record(options_.min_batch_size, 1);
  if (first.empty()) {
    fail("will_it_fit", "expected the step to make tensors on {}, got none. Put the model and the batch there",
         options_.device);
  }
  record(options_.min_batch_size, 1);
  std::unordered_set<std::size_t> alive;
  for (const auto& [address, block] : blocks_) alive.insert(block);
  auto left = std::ranges::count_if(first, [&](const Event& event) { return !alive.contains(event.block); });
  for (const Event& event : first) {
    if (alive.contains(event.block)) {
      kept_.push_back({event, static_cast<std::size_t>(left)});
    } else {
      --left;
    }
  }
  std::ranges::stable_sort(kept_, std::greater(), &Kept::events_after);
}

Rehearsal::Trace Rehearsal::trace_of(std::int64_t batch_size) {
  const std::size_t first_block = next_block_;
  Trace first = record(batch_size, 1), trace;
  std::erase_if(first, [&](const Event& event) { return event.block < first_block; });  // what the last run left
  auto kept = kept_.begin();
  for (std::size_t i = 0; i <= first.size(); ++i) {
    for (; kept != kept_.end() && kept->events_after >= first.size() - i; ++kept) trace.push_back(kept->allocation);
    if (i < first.size()) trace.push_back(first[i]);
  }
  const Trace later = record(batch_size, options_.steps - 1);
  trace.insert(trace.end(), later.begin(), later.end());
  return trace;
}

std::optional<std::int64_t> Rehearsal::replay(const Trace& trace, std::optional<std::int64_t> limit) const {
  LaterAddresses driver;
  CachingAllocator allocator(driver);
  allocator.set_settings(runtime_.allocator.settings());
  for (const SegmentInfo& segment : segments_) allocator.adopt(segment);
  allocator.release_cache();
  allocator.reset_peaks();
  if (limit && allocator.levels().reserved > *limit) return std::nullopt;
  allocator.set_limit(limit);
  std::unordered_map<std::size_t, Block*> blocks;
  for (const Event& event : trace) {
    if (event.bytes > 0) {
      Block* block = allocator.allocate(event.bytes, outer_caching_);
      if (!block) return std::nullopt;
      blocks[event.block] = block;
    } else if (const auto freed = blocks.extract(event.block)) {
      allocator.free(freed.mapped());
    }
  }
  return allocator.stats().reserved_bytes.peak;
}

// Finding roles visits every live object, so one run finds how high the peak is, and a second looks there.
Peak Rehearsal::peak_of(std::int64_t batch_size) {
  const auto live = [&] { return runtime_.allocator.levels().requested; };
  std::int64_t highest = 0;
  record(batch_size, 1);  // replaces what another size has left
  runtime_.after_allocation = [&] { highest = std::max(highest, live()); };
  record(batch_size, options_.steps);

  const Tracing tracing(false);
  PeakRecorder recorder(options_.device);
  runtime_.after_allocation = [&] {
    if (live() < highest) return;
    PeakRecorder::find_roles();
    highest = live() + 1;
  };
  for (int step = 0; step < options_.steps + 1; ++step) {
    record(batch_size, 1);
    recorder.step_ends();
  }
  runtime_.after_allocation = nullptr;
  Peak peak = recorder.read().get().highest.value_or(Peak());
  peak.step.reset();
  return peak;
}

}  // namespace tally::detail
