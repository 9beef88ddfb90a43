#include "tally/engine/memory/allocator.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "tally/engine/core/fail.h"

namespace tally::detail {
namespace {

constexpr int most_spares = 1024;  // so that a step of many small tensors takes no new records

// Keeps the pool sorted after a free block has changed its size, which seldom changes its place.
void resort(Block* block) {
  const Pool& pool = *block->pool;
  const bool after_previous = block->place == pool.begin() || BySize()(*std::prev(block->place), block);
  const auto next = std::next(block->place);
  if (after_previous && (next == pool.end() || BySize()(block, *next))) return;
  block->leave_pool();
  block->enter_pool();
}

// The size that a free block could have, if the pages after it were mapped.
std::size_t reach(const Block* block) { return block->size + (is_free(block->after) ? block->after->size : 0); }

// Out of line, so that with no observer an event costs only the test.
[[gnu::noinline]] void tell(std::array<MemoryObserver*, 3> observers, Device device, Action action,
                            std::uintptr_t address, std::size_t size) {
  for (MemoryObserver* each : observers) {
    if (each) each->memory_event(device, action, address, size);
  }
}

}  // namespace

constinit std::atomic<MemoryObserver*> memory_observer = nullptr, peak_observer = nullptr;

bool BySize::operator()(const Block* a, const Block* b) const {
  return std::tie(a->stream, a->size, a->segment.serial, a->address) <
         std::tie(b->stream, b->size, b->segment.serial, b->address);
}
bool BySize::operator()(const Block* block, std::pair<std::uint64_t, std::size_t> stream_and_size) const {
  return std::pair(block->stream, block->size) < stream_and_size;
}

Block* CachingAllocator::serve(std::size_t bytes, bool cached, std::uint64_t stream, bool required) {
  const std::size_t size = cached ? round_up(bytes, block_unit) : bytes;
  Pool* pool = !cached ? nullptr : size <= small_request ? &small_ : &large_;
  const std::lock_guard guard(lock_);
  stock_spare();  // so that splitting cannot throw

  Block* block = pool ? best_fit(*pool, size, stream) : nullptr;
  if (!block) block = reserve(size, pool, stream);
  if (!block && !required) return nullptr;
  if (!block && pool && release_oversize(size, *pool, stream)) block = reserve(size, pool, stream);
  if (!block) {
    ++stats_.num_alloc_retries;
    release_free();
    block = reserve(size, pool, stream);
  }
  if (!block) {
    ++stats_.num_ooms;
    announce(Action::oom, std::max<std::int64_t>(limit_.value_or(0) - stats_.reserved_bytes.current, 0), bytes);
    return nullptr;
  }
  if (is_split(size, block->size, pool == &small_, settings_)) {
    block = split(block, size);
  } else if (pool) {
    block->leave_pool();
  }
  return hand_out(block, bytes);
}

Block* CachingAllocator::best_fit(const Pool& pool, std::size_t size, std::uint64_t stream) const {
  const auto fits = [&](Pool::const_iterator each) { return each != pool.end() && (*each)->stream == stream; };
  auto fit = pool.lower_bound(std::pair(stream, size));
  // An expandable block counts as large as it could become, and not at all once the setting is off.
  for (; fits(fit) && (*fit)->segment.page; ++fit) {
    const auto next = std::next(fit);
    if (settings_.expandable_segments && !(fits(next) && reach(*next) < reach(*fit))) break;
  }
  // A block of max_split_size_mb or more is never split, so it is kept for a request of nearly its size.
  return fits(fit) && (*fit)->size < (size < max_split_ ? max_split_ : size + large_segment()) ? *fit : nullptr;
}

Block* CachingAllocator::hand_out(Block* block, std::size_t bytes) noexcept {
  announce(Action::alloc, block->address, bytes);
  block->requested = bytes;
  rise(stats_.allocation, 1);
  rise(stats_.requested_bytes, bytes);
  rise(stats_.allocated_bytes, block->size);
  watermark_.requested = std::max(watermark_.requested, stats_.requested_bytes.current);
  watermark_.reserved = std::max(watermark_.reserved, stats_.reserved_bytes.current);
  return block;
}

void CachingAllocator::free(Block* block) noexcept {
  const std::lock_guard guard(lock_);
  announce(Action::free_completed, block->address, block->requested);
  fall(stats_.allocation, 1);
  fall(stats_.requested_bytes, std::exchange(block->requested, 0));
  fall(stats_.allocated_bytes, block->size);
  if (!block->pool) return free_segment(block);
  merge(block);
}

// Puts a block into its pool. A free neighbour there takes it in, and so keeps its own entry.
Block* CachingAllocator::merge(Block* block) noexcept {
  const auto joins = [pool = block->pool](const Block* other) { return is_free(other) && other->pool == pool; };
  Block* host = joins(block->before) ? block->before : joins(block->after) ? block->after : nullptr;
  if (!host) {
    block->enter_pool();
    return block;
  }
  absorb(host, block);
  if (joins(host->after)) {
    host->after->leave_pool();
    absorb(host, host->after);
  }
  resort(host);
  return host;
}

// Takes the front off a free block, whose rest stays in the pool.
Block* CachingAllocator::split(Block* block, std::size_t size) noexcept {
  Block* front = std::exchange(spare_, spare_->after);
  --spare_count_;
  front->address = block->address;
  front->size = size;
  front->stream = block->stream;
  front->pool = block->pool;
  front->segment = block->segment;
  front->after = block;
  front->before = std::exchange(block->before, front);
  if (front->before) front->before->after = front;
  block->address += size;
  block->size -= size;
  resort(block);
  return front;
}

// Takes any part of a free block out of the pool.
Block* CachingAllocator::cut(Block* block, std::uintptr_t address, std::size_t size) {
  stock_spare();
  if (address != block->address) split(block, address - block->address)->enter_pool();
  if (size < block->size) return split(block, size);
  block->leave_pool();
  return block;
}

void CachingAllocator::absorb(Block* block, Block* neighbour) noexcept {
  block->address = std::min(block->address, neighbour->address);
  block->size += neighbour->size;
  if (neighbour->before) neighbour->before->after = neighbour->after;
  if (neighbour->after) neighbour->after->before = neighbour->before;
  recycle(neighbour);
}

// Cutting a block can need two records, and a third is left for splitting the result.
void CachingAllocator::stock_spare() {
  while (spare_count_ < 3) {
    BlockRecords fresh(1);  // it joins the others only once it is whole
    Block& block = fresh.front();
    Pool mint = {&block};
    block.entry = mint.extract(mint.begin());
    block.self = fresh.begin();
    records_.splice(records_.begin(), fresh);
    recycle(&block);
  }
}

void CachingAllocator::recycle(Block* block) noexcept {
  if (spare_count_ == most_spares) {
    records_.erase(block->self);
    return;
  }
  block->size = 0;
  block->after = std::exchange(spare_, block);
  ++spare_count_;
}

void CachingAllocator::announce(Action action, std::uintptr_t address, std::size_t size) const noexcept {
  MemoryObserver* watcher = memory_observer.load(std::memory_order_acquire);
  MemoryObserver* peaks = peak_observer.load(std::memory_order_acquire);
  if ((watcher || peaks || listener_) && device_) tell({watcher, peaks, listener_}, *device_, action, address, size);
}

void CachingAllocator::reset_peaks() {
  const std::lock_guard guard(lock_);
  earlier_peak_ = std::max(earlier_peak_, stats_.allocated_bytes.peak);
  for (MemoryStat* stat : {&stats_.allocation, &stats_.segment, &stats_.requested_bytes, &stats_.allocated_bytes,
                           &stats_.reserved_bytes}) {
    stat->peak = stat->current;
  }
}

void CachingAllocator::set_limit(std::optional<std::int64_t> bytes) {
  const std::lock_guard guard(lock_);
  limit_ = bytes;
  if (!has_room(0)) release_free();  // or the cache would dodge the cap
}

std::optional<std::int64_t> CachingAllocator::limit() const {
  const std::lock_guard guard(lock_);
  return limit_;
}

void check_settings(const char* operation, const AllocatorSettings& settings) {
  constexpr std::int64_t least = 11, most = 1 << 16;  // PyTorch's least, and a bound that keeps sums within 64 bits
  const std::int64_t segment = settings.large_segment_size_mb, split = settings.max_split_size_mb.value_or(segment);
  if (segment < least || segment > most) {
    fail(operation, "expected a large_segment_size_mb from {} to {}, got {}", least, most, segment);
  }
  if (split < segment) {
    fail(operation, "expected a max_split_size_mb of {} (the large segment size) or more, got {}", segment, split);
  }
}

void CachingAllocator::set_settings(const AllocatorSettings& settings) {
  const std::lock_guard guard(lock_);
  settings_ = settings;
  max_split_ = std::min<std::size_t>(settings.max_split_size_mb.value_or(INT64_MAX), SIZE_MAX >> 20) << 20;
}

AllocatorSettings CachingAllocator::settings() const {
  const std::lock_guard guard(lock_);
  return settings_;
}

CachingAllocator::Levels CachingAllocator::levels() const {
  const std::lock_guard guard(lock_);
  return {stats_.requested_bytes.current, stats_.reserved_bytes.current};
}

CachingAllocator::Levels CachingAllocator::take_watermark() {
  const std::lock_guard guard(lock_);
  return std::exchange(watermark_, {stats_.requested_bytes.current, stats_.reserved_bytes.current});
}

}  // namespace tally::detail
