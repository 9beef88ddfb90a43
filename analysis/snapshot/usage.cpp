// How much is in use, when, and by which lines.
#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "tally/analysis/snapshot/analysis.h"
#include "tally/engine/memory/allocator.h"

namespace tally::detail::snapshots {
namespace {

// A tick is an event's number, counted from 1.
std::vector<Span> spans_of(std::span<const Lifetime> lifetimes, Tick begin, Tick end) {
  std::vector<Span> spans;
  for (const Lifetime& each : lifetimes) {
    const Tick born = each.allocated_at + 1, died = each.freed_at == Lifetime::never ? never : each.freed_at + 1;
    if (born <= end && died > begin)
      spans.push_back({.bytes = each.bytes, .born = born, .died = died, .site = each.stack});
  }
  return spans;
}

std::int64_t change_in_reserved(const Event& event) {
  const auto bytes = static_cast<std::int64_t>(event.size);
  if (event.action == Action::segment_alloc || event.action == Action::segment_map) return bytes;
  return event.action == Action::segment_free || event.action == Action::segment_unmap ? -bytes : 0;
}

}  // namespace

std::size_t Lifetime::rounded_bytes() const {
  return (static_cast<std::size_t>(bytes) + block_unit - 1) / block_unit * block_unit;
}

// A block is older than the trace if it is freed, or is there at the end, without having been allocated in it.
std::vector<Lifetime> lifetimes_of(const DeviceHistory& device) {
  std::vector<Lifetime> lifetimes;
  std::unordered_map<std::uintptr_t, std::size_t> latest;  // at each address
  // Either half of a free may have been left out of the recording.
  const bool completions =
      std::ranges::any_of(device.events, [](const Event& event) { return event.action == Action::free_completed; });
  const Action free = completions ? Action::free_completed : Action::free_requested;
  for (std::int64_t now = 0; now < std::ssize(device.events); ++now) {
    const Event& event = device.events[now];
    if ((event.action != Action::alloc && event.action != free) || event.size == 0) continue;
    const auto bytes = static_cast<std::int64_t>(event.size);
    const auto [entry, unseen] = latest.try_emplace(event.address, lifetimes.size());
    if (!unseen) lifetimes[entry->second].freed_at = std::min(lifetimes[entry->second].freed_at, now);
    if (event.action == Action::alloc) {
      entry->second = lifetimes.size();
      lifetimes.push_back({event.address, bytes, event.stack, now});
    } else if (unseen) {
      lifetimes.push_back({event.address, bytes, 0, Lifetime::before_trace, now});
    }
  }
  for (const SegmentInfo& segment : device.segments) {
    for (const BlockInfo& block : segment.blocks) {
      if (block.requested == 0) continue;
      if (const auto entry = latest.find(block.address); entry == latest.end()) {
        lifetimes.push_back({block.address, static_cast<std::int64_t>(block.requested), block.stack});
      } else if (Lifetime& lifetime = lifetimes[entry->second]; lifetime.stack == 0) {
        lifetime.stack = block.stack;
      }
    }
  }
  return lifetimes;
}

bool is_complete(const DeviceHistory& device, std::span<const Lifetime> lifetimes) {
  std::unordered_set<std::uintptr_t> at_end;
  for (const SegmentInfo& segment : device.segments) {
    for (const BlockInfo& block : segment.blocks) {
      if (block.requested > 0) at_end.insert(block.address);
    }
  }
  const bool has_frees = std::ranges::any_of(device.events, &Event::is_free);
  const auto lacks_free = [&](const Lifetime& lifetime) {
    if (lifetime.freed_at != Lifetime::never) return !has_frees;  // known only because its address was given out again
    return !device.segments.empty() && at_end.erase(lifetime.address) == 0;
  };
  const std::int64_t unfreed = std::ranges::count_if(lifetimes, lacks_free);
  // Another thread may allocate a few while PyTorch takes the snapshot.
  return unfreed + std::ssize(at_end) < Growth::fewest_steps;
}

std::optional<std::int64_t> fatal_oom(const DeviceHistory& device) {
  for (std::int64_t now = std::ssize(device.events); now-- > 0 && device.events[now].action != Action::alloc;) {
    if (device.events[now].action == Action::oom) return now;
  }
  return {};
}

Usage usage_of(const DeviceHistory& device, std::span<const Lifetime> lifetimes, const Sites& sites) {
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
  for (const Lifetime& lifetime : lifetimes) {
    levels[lifetime.allocated_at + 1].requested += lifetime.bytes;
    if (lifetime.freed_at != Lifetime::never) levels[lifetime.freed_at + 1].requested -= lifetime.bytes;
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
  usage.live_lines = lines_at(events, spans_of(lifetimes, events, events), sites.names());
  return usage;
}

Peaks peaks_of(const DeviceHistory& device, std::span<const Lifetime> lifetimes, const Sites& sites, const Usage& usage,
               std::span<const std::int64_t> steps) {
  const auto moment_at = [&](std::int64_t event, bool ends_there) {
    const auto next = std::ranges::upper_bound(steps, event);
    Moment moment = {.device = device.name,
                     .step = steps.empty() ? std::nullopt : std::optional(next - steps.begin()),
                     .begin = next == steps.begin() ? 0 : next[-1],
                     .at = event + 1,
                     .end = ends_there            ? event + 1
                            : next == steps.end() ? std::ssize(device.events)
                                                  : *next,
                     .has_roles = false};
    moment.spans = spans_of(lifetimes, moment.begin, moment.end);
    return moment;
  };
  Moments moments = {.highest = moment_at(usage.peak_event, false), .most_reserved = usage.peak.reserved};
  if (const auto at = usage.oom_event) {
    const Event& request = device.events[*at];
    moments.refusal = moment_at(*at, true);
    moments.refusal->asked = static_cast<std::int64_t>(request.size);
    moments.refused_site = request.stack;
    moments.reserved = usage.levels[*at].reserved;
    moments.unreserved = static_cast<std::int64_t>(request.address);
    moments.was_survived = !fatal_oom(device);
  }
  Peaks peaks = explain(moments, sites.names());
  peaks.is_pytorch = device.name.starts_with("cuda");
  return peaks;
}

}  // namespace tally::detail::snapshots
