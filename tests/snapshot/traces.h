// Snapshots for the tests: parsed from text, or played as a PyTorch program would make them.
#pragma once

#include <map>
#include <sstream>

#include "engine/check.h"
#include "tally/analysis/snapshot/verdict.h"
#include "tally/engine/memory/allocator.h"
#include "tally/engine/memory/drivers.h"

using namespace tally::detail::snapshots;
using detail::Action, detail::PeakLine;

inline constexpr std::size_t mebibyte = 1 << 20;

inline Snapshot parsed(const std::string& bytes, const Limits& limits = {}) {
  std::stringbuf buffer(bytes);
  return parse_snapshot(buffer, limits);
}

// "train.py:57  main", with the whole path.
inline std::string described(const PeakLine& line) {
  if (line.origin.frames.empty()) return line.origin.instead;
  const auto& [place, function] = line.origin.frames[0];
  return place.file + ":" + std::to_string(place.line) + "  " + function;
}

// All that is known of a snapshot's last device.
struct Judged {
  explicit Judged(Snapshot read)
      : snapshot(std::move(read)),
        device(snapshot.devices.at(snapshot.devices.size() - 1)),
        sites(snapshot),
        lifetimes(lifetimes_of(device)),
        usage(usage_of(device, lifetimes, sites)),
        growth(judge(device, sites).growth),
        peak(peaks_of(device, lifetimes, sites, usage, {}).highest.value_or(detail::Peak())) {}

  std::vector<std::uint64_t> growing_lines() const {
    std::vector<std::uint64_t> lines;
    lines.reserve(growth.lines.size());
    for (const PeakLine& total : growth.lines) lines.push_back(total.origin.frames[0].place.line);
    return lines;
  }

  Snapshot snapshot;
  DeviceHistory device;
  Sites sites;
  std::vector<Lifetime> lifetimes;
  Usage usage;
  Growth growth;
  detail::Peak peak;
};

class Program {
 public:
  detail::Block* allocate(std::size_t bytes, const std::vector<Frame>& frames, std::uint64_t stream = 0) {
    const std::int64_t before = allocator_.levels().reserved;
    detail::Block* block = allocator_.allocate(bytes, true, stream);
    if (const std::size_t added = allocator_.levels().reserved - before) {
      events.push_back({Action::segment_alloc, 0, block->address, added, stream});
    }
    events.push_back({Action::alloc, stack_of(frames), block->address, bytes, stream});
    stack_at_[block->address] = events.back().stack;
    return block;
  }
  detail::Block* allocate(std::size_t bytes, std::uint64_t line) {
    return allocate(bytes, {{"train.py", "main", line}});
  }

  void free(detail::Block* block, const std::vector<Frame>& frames = {}) {
    if (!block) return;
    for (const Action action : {Action::free_requested, Action::free_completed}) {
      events.push_back({action, stack_of(frames), block->address, block->requested, block->stream});
    }
    allocator_.free(block);
  }

  // Through the writer and the reader.
  Judged judged() {
    snapshot_.devices = {{"cuda:0", allocator_.segments(), events}};
    for (detail::SegmentInfo& segment : snapshot_.devices[0].segments) {
      for (detail::BlockInfo& block : segment.blocks) block.stack = block.requested ? stack_at_[block.address] : 0;
    }
    Snapshot read = parsed(encode(snapshot_, Encoding::pickle));
    read.devices.at(0).optimizer_marks = optimizer_marks;  // which the writer leaves out
    return Judged(std::move(read));
  }

  std::vector<Event> events;
  std::vector<std::int64_t> optimizer_marks;

 private:
  std::uint32_t stack_of(const std::vector<Frame>& frames) {
    std::string key;
    for (const Frame& frame : frames)
      key.append(frame.file).append(frame.name).append(std::to_string(frame.line) + "\n");
    const auto [entry, unseen] = stacks_.try_emplace(key, snapshot_.stacks.size());
    if (!unseen) return entry->second;
    snapshot_.stacks.emplace_back();
    for (const Frame& frame : frames) {
      snapshot_.stacks.back().push_back(snapshot_.frames.size());
      snapshot_.frames.push_back(frame);
    }
    return entry->second;
  }

  std::map<std::string, std::uint32_t> stacks_;
  std::map<std::uintptr_t, std::uint32_t> stack_at_;
  detail::AddressDriver driver_;
  detail::CachingAllocator allocator_{driver_};
  Snapshot snapshot_;
};
