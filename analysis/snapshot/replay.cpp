// Running a recorded trace through our allocator. It is told where the driver put each segment, and nothing else.
#include <algorithm>
#include <map>
#include <set>
#include <unordered_map>

#include "tally/analysis/snapshot/analysis.h"
#include "tally/engine/memory/allocator.h"

namespace tally::detail::snapshots {
namespace {

// Addresses only: the recorded one where the allocator asks for the segment that the recording got.
class RecordedDriver final : public kernels::Driver {
 public:
  void* allocate(std::size_t bytes) override {
    const bool recorded = offer.size == bytes && claim(offer.address, bytes);
    if (!recorded) spare_ += bytes;
    return reinterpret_cast<void*>(recorded ? offer.address : spare_ - bytes);  // NOLINT(performance-no-int-to-ptr)
  }
  void free(void* data, std::size_t /*bytes*/) noexcept override {
    ends_.erase(reinterpret_cast<std::uintptr_t>(data));
  }

  // False if any of it is taken, as it can be once the replay has diverged.
  bool claim(std::uintptr_t address, std::size_t bytes) {
    const auto next = ends_.lower_bound(address + bytes);
    if (address == 0 || bytes == 0 || (next != ends_.begin() && std::prev(next)->second > address)) return false;
    ends_[address] = address + bytes;
    return true;
  }

  Event offer;

 private:
  std::map<std::uintptr_t, std::uintptr_t> ends_;
  std::uintptr_t spare_ = unused_addresses;
};

// The segments that are older than the trace, without their blocks.
std::vector<SegmentInfo> older_segments(const DeviceHistory& device) {
  std::vector<SegmentInfo> older;
  std::set<std::uintptr_t> seen;
  for (const Event& event : device.events) {
    if (event.action != Action::segment_alloc && event.action != Action::segment_free) continue;
    if (seen.insert(event.address).second && event.action == Action::segment_free) {
      older.push_back({event.address, event.size, event.stream, event.size == small_segment});
    }
  }
  for (const SegmentInfo& segment : device.segments) {
    if (!seen.contains(segment.address))
      older.push_back({segment.address, segment.size, segment.stream, segment.small});
  }
  return older;
}

// Adds the blocks that were live in it at the start. `first` holds the first lifetime at each address.
void add_older_blocks(SegmentInfo& segment, const std::map<std::uintptr_t, const Lifetime*>& first) {
  const std::uintptr_t end = segment.address + segment.size;
  for (auto entry = first.lower_bound(segment.address); entry != first.end() && entry->first < end;) {
    const Lifetime& lifetime = *entry++->second;
    if (lifetime.allocated_at != Lifetime::before_trace) continue;
    const auto requested = static_cast<std::size_t>(lifetime.bytes);
    std::size_t size = std::min(lifetime.rounded_bytes(), end - lifetime.address);
    // The trace has only the request. No large block is 1 MiB or less, so such a gap before the next was part of it.
    while (entry != first.end() && entry->first < end && entry->first - lifetime.address <= size + small_request &&
           (entry->first - lifetime.address < size ||
            (!segment.small && entry->second->allocated_at > lifetime.freed_at))) {
      ++entry;
    }
    const std::size_t room = (entry == first.end() ? end : std::min(entry->first, end)) - lifetime.address;
    if (!segment.small && room - size <= small_request) size = room;
    segment.blocks.push_back({lifetime.address, size, std::min(requested, size)});
  }
}

}  // namespace

Replay replay(const DeviceHistory& device, std::span<const Lifetime> lifetimes, std::optional<std::int64_t> limit) {
  RecordedDriver driver;
  CachingAllocator allocator(driver);
  std::unordered_map<std::uintptr_t, Block*> blocks;  // by recorded address
  std::map<std::uintptr_t, const Lifetime*> first;
  std::vector<bool> frees(device.events.size());
  for (const Lifetime& lifetime : lifetimes) {
    first.try_emplace(lifetime.address, &lifetime);
    if (lifetime.freed_at != Lifetime::never) frees[lifetime.freed_at] = true;
  }
  for (SegmentInfo& segment : older_segments(device)) {
    if (!driver.claim(segment.address, segment.size)) continue;
    add_older_blocks(segment, first);
    for (Block* block : allocator.adopt(segment)) blocks[block->address] = block;
  }
  allocator.set_limit(limit);
  allocator.reset_peaks();

  Replay result;
  const std::optional<std::int64_t> fatal = fatal_oom(device);
  const auto fail_at = [&](std::int64_t event, std::int64_t allocation) {
    result.failure = {event, allocation, {allocator.levels().requested, allocator.levels().reserved}};
  };
  if (limit && allocator.levels().reserved > *limit) fail_at(Lifetime::before_trace, 0);
  for (std::int64_t now = 0; now < std::ssize(device.events) && !result.failure; ++now) {
    const Event& event = device.events[now];
    if (const auto held = frees[now] ? blocks.find(event.address) : blocks.end(); held != blocks.end()) {
      allocator.free(held->second);
      blocks.erase(held);
    }
    if (event.action == Action::segment_alloc) driver.offer = event;
    // empty_cache() leaves no event of its own, only a run of these.
    if (event.action == Action::segment_free && (now == 0 || device.events[now - 1].action != event.action)) {
      allocator.release_cache();
    }
    // The request that ended the run must fit the limit too.
    const bool refused = now == fatal && limit;
    if ((event.action != Action::alloc && !refused) || event.size == 0) continue;

    Block* block = allocator.allocate(event.size, true, event.stream);
    if (!block) {
      fail_at(now, result.allocations + 1);
    } else if (refused) {
      allocator.free(block);
    } else {
      blocks[event.address] = block;
      ++result.allocations;
      result.matched += block->address == event.address;
      if (block->address != event.address && !result.first_miss) result.first_miss = now;
    }
  }
  result.peak_reserved = allocator.stats().reserved_bytes.peak;
  return result;
}

}  // namespace tally::detail::snapshots
