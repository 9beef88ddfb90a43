// How much is in use, when, and by which lines.
#include <algorithm>
#include <map>
#include <unordered_map>
#include <unordered_set>

#include "tally/analysis/snapshot/analysis.h"

namespace tally::detail::snapshots {
namespace {

// The blocks that are live just after an event, by line.
std::vector<Share> shares_at(std::int64_t event, std::span<const Life> lives, const Sites& sites) {
  std::map<std::uint32_t, Share> by_line;
  for (const Life& life : lives) {
    if (life.born > event || life.died <= event) continue;
    Share& share = by_line.try_emplace(sites.line_of(life.stack), Share{life.stack}).first->second;
    share.bytes += life.bytes;
    ++share.blocks;
  }
  std::vector<Share> shares;
  shares.reserve(by_line.size());
  for (const auto& [line, share] : by_line) shares.push_back(share);
  std::stable_sort(shares.begin(), shares.end(), [](const Share& a, const Share& b) { return a.bytes > b.bytes; });
  return shares;
}

std::int64_t change_in_reserved(const Event& event) {
  const auto bytes = static_cast<std::int64_t>(event.size);
  if (event.action == Action::segment_alloc || event.action == Action::segment_map) return bytes;
  return event.action == Action::segment_free || event.action == Action::segment_unmap ? -bytes : 0;
}

}  // namespace

// A block is older than the trace if it is freed, or is there at the end, without having been allocated in it.
std::vector<Life> lives_of(const DeviceHistory& device) {
  std::vector<Life> lives;
  std::unordered_map<std::uintptr_t, std::size_t> latest;  // at each address
  // Either half of a free may have been left out of the recording.
  const bool completions =
      std::ranges::any_of(device.events, [](const Event& event) { return event.action == Action::free_completed; });
  const Action free = completions ? Action::free_completed : Action::free_requested;
  for (std::int64_t now = 0; now < std::ssize(device.events); ++now) {
    const Event& event = device.events[now];
    if ((event.action != Action::alloc && event.action != free) || event.size == 0) continue;
    const auto bytes = static_cast<std::int64_t>(event.size);
    const auto [entry, unseen] = latest.try_emplace(event.address, lives.size());
    if (!unseen) lives[entry->second].died = std::min(lives[entry->second].died, now);
    if (event.action == Action::alloc) {
      entry->second = lives.size();
      lives.push_back({event.address, bytes, event.stack, now});
    } else if (unseen) {
      lives.push_back({event.address, bytes, 0, Life::before_trace, now});
    }
  }
  for (const SegmentInfo& segment : device.segments) {
    for (const BlockInfo& block : segment.blocks) {
      if (block.requested == 0) continue;
      if (const auto entry = latest.find(block.address); entry == latest.end()) {
        lives.push_back({block.address, static_cast<std::int64_t>(block.requested), block.stack});
      } else if (Life& life = lives[entry->second]; life.stack == 0) {
        life.stack = block.stack;
      }
    }
  }
  return lives;
}

bool is_complete(const DeviceHistory& device, std::span<const Life> lives) {
  std::unordered_set<std::uintptr_t> at_end;
  for (const SegmentInfo& segment : device.segments) {
    for (const BlockInfo& block : segment.blocks) {
      if (block.requested > 0) at_end.insert(block.address);
    }
  }
  const bool has_frees = std::ranges::any_of(device.events, &Event::is_free);
  const auto lacks_free = [&](const Life& life) {
    if (life.died != Life::never) return !has_frees;  // known only because its address was given out again
    return !device.segments.empty() && at_end.erase(life.address) == 0;
  };
  const std::int64_t unfreed = std::ranges::count_if(lives, lacks_free);
  // Another thread may allocate a few while PyTorch takes the snapshot.
  return unfreed + std::ssize(at_end) < Growth::fewest_steps;
}

std::optional<std::int64_t> fatal_oom(const DeviceHistory& device) {
  for (std::int64_t now = std::ssize(device.events); now-- > 0 && device.events[now].action != Action::alloc;) {
    if (device.events[now].action == Action::oom) return now;
  }
  return {};
}

Usage usage_of(const DeviceHistory& device, std::span<const Life> lives, const Sites& sites) {
  Usage usage;
  for (const SegmentInfo& segment : device.segments) {
    usage.reserved += static_cast<std::int64_t>(segment.size);
    for (const BlockInfo& block : segment.blocks) {
      const auto free = static_cast<std::int64_t>(block.requested ? 0 : block.size);
      usage.live += static_cast<std::int64_t>(block.requested);
      usage.cached += free;
      if (segment.blocks.size() > 1 && !device.expandable) usage.fragmented += free;
      usage.largest_free_block = std::max(usage.largest_free_block, free);
    }
  }

  // First the change at each event, and then their running sum.
  const std::int64_t events = std::ssize(device.events);
  std::vector<Level>& levels = usage.levels;
  levels.resize(events + 1);
  for (const Life& life : lives) {
    levels[life.born + 1].requested += life.bytes;
    if (life.died != Life::never) levels[life.died + 1].requested -= life.bytes;
  }
  std::int64_t start = usage.reserved;
  for (std::int64_t now = 0; now < events; ++now) {
    start -= levels[now + 1].reserved = change_in_reserved(device.events[now]);
    if (device.events[now].action == Action::oom) usage.oom_event = now;
  }
  levels[0].reserved = std::max<std::int64_t>(start, 0);
  usage.peak = levels[0];
  for (std::int64_t now = 0; now < events; ++now) {
    Level& level = levels[now + 1];
    level = {level.requested + levels[now].requested, level.reserved + levels[now].reserved};
    if (level.requested > usage.peak.requested) usage.peak_event = now;
    usage.peak = {std::max(usage.peak.requested, level.requested), std::max(usage.peak.reserved, level.reserved)};
  }
  usage.peak_lines = shares_at(usage.peak_event, lives, sites);
  usage.live_lines = shares_at(events, lives, sites);
  return usage;
}

}  // namespace tally::detail::snapshots
