#include "runner/snapshot_chart.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "tally/analysis/report/page.h"
#include "tally/engine/memory/allocator.h"
#include "tally/kernels/scalar.h"

namespace scenarios::snapshot_command {
namespace {

using tally::detail::Action;
using tally::detail::block_unit;
using tally::detail::SegmentInfo;

constexpr std::int64_t most_stops = 48;
constexpr std::size_t most_kinds = 6;

// Counts of events. Where there are steps, the same point in each shows the floor, as in a scenario's chart.
std::set<std::int64_t> stops_of(const Usage& usage, const Growth& growth) {
  const std::int64_t events = std::ssize(usage.levels) - 1, steps = std::ssize(growth.steps);
  std::set<std::int64_t> stops = {0, usage.peak_event + 1, events};
  for (std::int64_t i = 0; i < most_stops; ++i) {
    stops.insert(steps > 0 ? growth.steps[i * steps / most_stops] : i * events / most_stops);
  }
  return stops;
}

// The final segments with the later events undone, and filled with the blocks that were live.
std::vector<SegmentInfo> segments_at(std::int64_t stop, const DeviceHistory& device, std::vector<const Life*> live) {
  std::map<std::uintptr_t, std::size_t> sizes;
  for (const SegmentInfo& segment : device.segments) sizes[segment.address] = segment.size;
  for (std::int64_t now = std::ssize(device.events); now-- > stop;) {
    const Event& event = device.events[now];
    if (event.action == Action::segment_alloc) sizes.erase(event.address);
    if (event.action == Action::segment_free && event.size > 0) sizes[event.address] = event.size;
  }
  std::ranges::sort(live, {}, &Life::address);
  std::vector<SegmentInfo> segments;
  auto next = live.begin();
  for (const auto& [address, size] : sizes) {
    SegmentInfo& segment = segments.emplace_back(SegmentInfo{address, size});
    std::uintptr_t filled = address;
    const auto fill = [&](std::uintptr_t to, std::size_t requested) {
      if (to > filled) segment.blocks.push_back({filled, to - filled, requested});
      filled = std::max(filled, to);
    };
    for (; next != live.end() && (*next)->address < address + size; ++next) {
      fill((*next)->address, 0);
      fill(std::min((*next)->address + tally::kernels::round_up((*next)->bytes, block_unit), address + size),
           (*next)->bytes);
    }
    fill(address + size, 0);
  }
  return segments;
}

}  // namespace

nlohmann::json chart_of(const DeviceHistory& device, const Sites& sites, const Usage& usage, const Growth& growth) {
  std::vector<std::uint32_t> lines;
  std::vector<std::string> kinds;
  for (const std::vector<Share>* shares : {&growth.lines, &usage.peak_lines}) {
    for (const Share& share : *shares) {
      if (lines.size() == most_kinds || std::ranges::count(lines, sites.line_of(share.stack))) continue;
      lines.push_back(sites.line_of(share.stack));
      const std::span<const Frame> own = sites.lines(share.stack);
      kinds.push_back(own.empty()
                          ? sites.describe(share.stack)
                          : fmt::format("{}:{}", own[0].file.substr(own[0].file.find_last_of("/\\") + 1), own[0].line));
    }
  }
  kinds.emplace_back("other lines");

  const std::vector<Life> lives = lives_of(device);
  nlohmann::json frames = nlohmann::json::array(), maps = frames;
  std::int64_t level = 0;
  for (const std::int64_t stop : stops_of(usage, growth)) {
    std::vector<std::int64_t> parts(kinds.size());
    std::vector<const Life*> live;
    for (const Life& life : lives) {
      if (life.born >= stop || life.died < stop) continue;
      parts[std::ranges::find(lines, sites.line_of(life.stack)) - lines.begin()] += life.bytes;
      live.push_back(&life);
    }
    std::int64_t peak = 0;
    while (level <= stop) peak = std::max(peak, usage.levels[level++].requested);

    // Expandable segments change their extent, so only their final state is drawn.
    tally::detail::MemoryMap map;
    if (stop == std::ssize(device.events)) {
      add_to_map(map, {}, device.segments);
    } else if (!device.expandable) {
      add_to_map(map, {}, segments_at(stop, device, std::move(live)));
    }
    for (nlohmann::json& row : maps.emplace_back(page_map(map))) row[0] = device.name;
    frames.push_back({{"at", stop},
                      {"parts", parts},
                      {"reserved", usage.levels[stop].reserved},
                      {"peak", peak},
                      {"map", maps.size() - 1}});
  }
  return {{"unit", "event"}, {"kinds", kinds}, {"frames", frames}, {"maps", maps}};
}

}  // namespace scenarios::snapshot_command
