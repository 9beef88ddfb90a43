#include "tally/analysis/snapshot/verdict_page.h"

#include <algorithm>
#include <map>
#include <set>

#include "tally/analysis/holder/source.h"
#include "tally/analysis/snapshot/verdict_text.h"
#include "tally/engine/core/fail.h"

namespace tally::detail::snapshots {
namespace {

// After how many events each frame is taken. Where there are steps, the same point in each shows the floor.
std::set<std::int64_t> frame_times(const Usage& usage, const Growth& growth) {
  constexpr std::int64_t even_frames = 48;
  const std::int64_t events = std::ssize(usage.levels) - 1, steps = std::ssize(growth.steps);
  std::set<std::int64_t> times = {0, usage.peak_event + 1, events};
  for (std::int64_t i = 0; i < even_frames; ++i) {
    times.insert(steps > 0 ? growth.steps[i * steps / even_frames] : i * events / even_frames);
  }
  return times;
}

// The final segments with the later events undone, and filled with the blocks that were live.
std::vector<SegmentInfo> segments_at(std::int64_t time, const DeviceHistory& device,
                                     std::vector<const Lifetime*> live) {
  std::map<std::uintptr_t, std::size_t> sizes;
  for (const SegmentInfo& segment : device.segments) sizes[segment.address] = segment.size;
  for (std::int64_t now = std::ssize(device.events); now-- > time;) {
    const Event& event = device.events[now];
    if (event.action == Action::segment_alloc) sizes.erase(event.address);
    if (event.action == Action::segment_free && event.size > 0) sizes[event.address] = event.size;
  }
  std::ranges::sort(live, {}, &Lifetime::address);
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
      fill(std::min((*next)->address + (*next)->rounded_bytes(), address + size), (*next)->bytes);
    }
    fill(address + size, 0);
  }
  return segments;
}

// The lines that get a colour of their own, and their names. Those that grow come first.
struct Legend {
  std::vector<std::uint32_t> lines;
  std::vector<std::string> names;  // one more, for all other lines
};

Legend legend_of(const Verdict& verdict) {
  constexpr std::size_t most_colours = 6;  // the page has seven
  const Growth& growth = verdict.growth;
  Legend legend;
  for (const auto& lines :
       {growth.lines, growth.released, growth.rising, verdict.peaks.highest.value_or(Peak()).lines}) {
    for (const PeakLine& line : lines) {
      const std::uint32_t key = verdict.sites.line_of(line.site);
      if (legend.lines.size() == most_colours || std::ranges::count(legend.lines, key)) continue;
      legend.lines.push_back(key);
      legend.names.push_back(line.origin.frames.empty() ? line.origin.instead
                                                        : short_name(line.origin.frames[0].place));
    }
  }
  legend.names.emplace_back("other lines");
  return legend;
}

PageFrame frame_at(std::int64_t time, const Verdict& verdict, const Legend& legend) {
  PageFrame frame = {.at = time,
                     .parts = std::vector<std::int64_t>(legend.names.size()),
                     .reserved = verdict.usage.levels[time].reserved};
  std::vector<const Lifetime*> live;
  for (const Lifetime& lifetime : verdict.lifetimes) {
    if (lifetime.allocated_at >= time || lifetime.freed_at < time) continue;
    const auto line = std::ranges::find(legend.lines, verdict.sites.line_of(lifetime.stack));
    frame.parts[line - legend.lines.begin()] += lifetime.bytes;
    live.push_back(&lifetime);
  }

  // Expandable segments change their extent, so only their final state is drawn.
  const DeviceHistory& device = verdict.device;
  if (time == std::ssize(device.events)) {
    add_to_map(frame.map, device.name, device.segments);
  } else if (!device.expandable) {
    add_to_map(frame.map, device.name, segments_at(time, device, std::move(live)));
  }
  return frame;
}

PageRun run_of(const Verdict& verdict) {
  const Legend legend = legend_of(verdict);
  PageRun run = {.verdict = headline_of(verdict),
                 .tone = verdict.grows() || verdict.ran_out ? PageRun::Tone::bad
                         : verdict.judged()                 ? PageRun::Tone::good
                                                            : PageRun::Tone::neutral,
                 .unit = "event",
                 .kinds = legend.names,
                 .peak = page_peak(verdict.peaks)};
  std::int64_t now = 0;
  for (const std::int64_t time : frame_times(verdict.usage, verdict.growth)) {
    PageFrame& frame = run.frames.emplace_back(frame_at(time, verdict, legend));
    for (; now <= time; ++now) frame.peak = std::max(frame.peak, verdict.usage.levels[now].requested);
  }
  for (const TextRow& row : rows_of(verdict)) {
    run.notes.push_back(row.label.empty() ? row.text : text("{}: {}", row.label, row.text));
  }
  return run;
}

}  // namespace

std::vector<PageSection> verdict_page(std::span<const Verdict> verdicts) {
  std::vector<PageSection> sections;
  const bool all_idle = std::ranges::all_of(verdicts, &Verdict::is_idle);
  for (const Verdict& verdict : verdicts) {
    if (verdict.is_idle() && !all_idle) continue;
    sections.push_back({.name = verdict.device.name,
                        .runs = {run_of(verdict)},
                        .lesson = verdict.lessons.empty() ? "" : verdict.lessons[0].name});
  }
  return sections;
}

}  // namespace tally::detail::snapshots
