// PyTorch's caching policy, over any driver. docs/allocator.md states the rules.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <list>
#include <mutex>
#include <optional>
#include <set>

#include "tally/engine/core/spin_lock.h"
#include "tally/engine/core/tallied.h"
#include "tally/engine/memory/memory.h"
#include "tally/engine/memory/segment.h"
#include "tally/kernels/backend.h"

namespace tally::detail {

inline constexpr std::size_t block_unit = 512;
inline constexpr std::size_t small_request = std::size_t{1} << 20;
// The addresses that an expandable segment sets aside: more than any card has. PyTorch takes 9/8 of the card.
inline constexpr std::size_t expandable_range = std::size_t{1} << 40;

// Throws in the name of `operation` if PyTorch would refuse them.
void check_settings(const char* operation, const AllocatorSettings& settings);

struct Block;
using BlockRecords = std::list<Block, Tallied<Block>>;

// Best fit within a stream, with ties to the oldest segment and then to the lowest address.
struct BySize {
  using is_transparent = void;
  bool operator()(const Block* a, const Block* b) const;
  bool operator()(const Block* block, std::pair<std::uint64_t, std::size_t> stream_and_size) const;
};
using Pool = std::multiset<Block*, BySize, Tallied<Block*>>;

// What the blocks of one segment share.
struct Segment {
  std::uintptr_t address = 0;
  std::size_t page = 0;      // if it is expandable, the unit in which it is mapped
  std::uint64_t serial = 0;  // lower in an older segment
};

// A stretch of one segment. A segment's blocks tile it, and no two neighbours are both free in the same pool.
struct Block {
  std::uintptr_t address = 0;
  std::size_t size = 0;  // 0 in a spare record
  std::uint64_t stream = 0;
  std::size_t requested = 0;  // 0 while the block is free
  Pool* pool = nullptr;       // null if it bypassed the cache
  Block* before = nullptr;
  Block* after = nullptr;
  Segment segment = {};
  Pool::iterator place = {};   // its entry in the pool, while it is free
  Pool::node_type entry = {};  // the same entry while it is not, so that freeing never allocates
  BlockRecords::iterator self = {};

  void* data() const { return reinterpret_cast<void*>(address); }  // NOLINT(performance-no-int-to-ptr)
  bool whole_segment() const { return !before && !after; }
  void enter_pool() { place = pool->insert(std::move(entry)); }
  void leave_pool() { entry = pool->extract(place); }
};

inline bool is_free(const Block* block) { return block && block->requested == 0; }
inline std::size_t round_up(std::size_t bytes, std::size_t unit) { return (bytes + unit - 1) / unit * unit; }

// Hears what each device's allocator does, under that allocator's lock. It must outlive every thread.
// For `oom`, the address is the room left under the limit.
class MemoryObserver {
 public:
  virtual void memory_event(Device device, Action action, std::uintptr_t address, std::size_t size) noexcept = 0;

 protected:
  ~MemoryObserver() = default;
};
extern std::atomic<MemoryObserver*> memory_observer, peak_observer;  // for snapshots, and for growth checks

// Whether a request of `size`, once rounded, leaves the rest of a free block of `room` bytes for others.
inline bool is_split(std::size_t size, std::size_t room, bool small, const AllocatorSettings& settings) {
  if (small || settings.expandable_segments) return room - size >= block_unit;
  return room - size > small_request && std::int64_t(size >> 20) < settings.max_split_size_mb.value_or(INT64_MAX);
}

inline void rise(MemoryStat& stat, std::size_t amount) {
  stat.current += static_cast<std::int64_t>(amount);
  stat.allocated += static_cast<std::int64_t>(amount);
  if (stat.current > stat.peak) stat.peak = stat.current;
}

inline void fall(MemoryStat& stat, std::size_t amount) {
  stat.current -= static_cast<std::int64_t>(amount);
  stat.freed += static_cast<std::int64_t>(amount);
}

class CachingAllocator {
 public:
  enum class Policy : std::uint8_t {
    pytorch,
    ties_by_address,  // PyTorch's before May 2026
    bounded_cache,    // for the host, whose memory other programs need too
  };

  // `exact` serves the requests that bypass the cache. An allocator of no device is not observed.
  CachingAllocator(kernels::Driver& segments, kernels::Driver& exact, std::optional<Device> device, Policy policy)
      : segments_(segments), exact_(exact), device_(device), policy_(policy) {}
  explicit CachingAllocator(kernels::Driver& driver, std::optional<Device> device = {}, Policy policy = Policy::pytorch)
      : CachingAllocator(driver, driver, device, policy) {}
  CachingAllocator(const CachingAllocator&) = delete;
  CachingAllocator& operator=(const CachingAllocator&) = delete;
  ~CachingAllocator();

  // Null if there is no room even after the cache is released. `bytes` is positive. A block is reused
  // only on its own stream; the engine has one, and replayed traces may have more.
  Block* allocate(std::size_t bytes, bool cached = true, std::uint64_t stream = 0) {
    return serve(bytes, cached, stream, true);
  }
  // For memory that the caller can do without: if there is no room, the cache stays and no failure is counted.
  Block* try_allocate(std::size_t bytes, bool cached = true) { return serve(bytes, cached, 0, false); }
  void free(Block* block) noexcept;
  // Gives back the wholly free segments and pages: all, or those of the free blocks that `chosen` accepts.
  using Choice = std::function<bool(const Block&)>;
  void release_cache(const Choice& chosen = {});

  // By address. A block that bypassed the cache is a segment of its own. `meanwhile` runs under the same lock, so
  // that an observer can copy exactly the events that led here.
  Vector<SegmentInfo> segments(const std::function<void()>& meanwhile = {}) const;
  // Takes over a segment of the driver's as it stands, and returns the blocks that are in use.
  Vector<Block*> adopt(const SegmentInfo& segment);

  MemoryStats stats() const;
  void reset_peaks();
  void set_limit(std::optional<std::int64_t> bytes);
  std::optional<std::int64_t> limit() const;
  // Only a driver of mere addresses can serve expandable segments.
  void set_settings(const AllocatorSettings& settings);
  AllocatorSettings settings() const;

  // Hears this allocator alone, beside the observer of all.
  void set_listener(MemoryObserver* listener) { listener_ = listener; }

  struct Levels {
    std::int64_t requested = 0, reserved = 0;
  };
  Levels levels() const;
  // The highest levels since the last call: a second set of peaks, so that watching a loop leaves the user's alone.
  Levels take_watermark();

 private:
  // allocator.cpp: serving requests from the blocks at hand.
  Block* serve(std::size_t bytes, bool cached, std::uint64_t stream, bool required);
  Block* best_fit(const Pool& pool, std::size_t size, std::uint64_t stream) const;
  Block* hand_out(Block* block, std::size_t bytes) noexcept;
  Block* split(Block* block, std::size_t size) noexcept;
  Block* cut(Block* block, std::uintptr_t address, std::size_t size);
  Block* merge(Block* block) noexcept;
  void absorb(Block* block, Block* neighbour) noexcept;
  void stock_spare();
  void recycle(Block* block) noexcept;
  void announce(Action action, std::uintptr_t address, std::size_t size) const noexcept;

  // segments.cpp: taking memory from the driver, and giving it back.
  Block* reserve(std::size_t size, Pool* pool, std::uint64_t stream);
  Block* expand(std::size_t size, Pool* pool, std::uint64_t stream);
  Block* enter_segment(Segment segment, std::size_t size, Pool* pool, std::uint64_t stream);
  Block* remap(Block* block, std::uintptr_t address, std::size_t size, Pool* pool);
  void free_segment(Block* block) noexcept;
  void release_free(const Choice& chosen = {});
  bool release_oversize(std::size_t size, const Pool& pool, std::uint64_t stream) noexcept;
  bool has_room(std::size_t bytes) const;
  std::size_t large_segment() const { return static_cast<std::size_t>(settings_.large_segment_size_mb) << 20; }
  std::size_t page_of(const Pool* pool) const { return pool == &small_ ? small_segment : large_segment(); }

  kernels::Driver& segments_;
  kernels::Driver& exact_;
  std::optional<Device> device_;
  Policy policy_;
  MemoryObserver* listener_ = nullptr;
  mutable SpinLock lock_;
  BlockRecords records_;
  Pool small_, large_;
  Pool unmapped_;           // the parts of expandable segments that have no memory behind them
  Block* spare_ = nullptr;  // unused Block records, linked by `after`
  int spare_count_ = 0;
  MemoryStats stats_;
  Levels watermark_;
  std::optional<std::int64_t> limit_;
  AllocatorSettings settings_;
  std::size_t max_split_ = SIZE_MAX;  // in bytes
  std::uint64_t last_serial_ = 0;
  std::int64_t earlier_peak_ = 0;  // of allocated bytes, before the peaks were last reset
};

}  // namespace tally::detail
