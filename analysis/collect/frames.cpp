#include "tally/analysis/collect/frames.h"

#include <algorithm>

#include "tally/engine/core/ledger.h"
#include "tally/engine/memory/runtime.h"

namespace tally::detail {

Timeline::Frame take_frame(std::int64_t step) {
  Timeline::Frame frame = {step, memory_breakdown()};
  const std::vector<Device> devices = devices_in_use();
  for (const Device device : devices) {
    add_to_map(frame.map, to_string(device), runtime(device).allocator.segments(),
               std::max<std::size_t>(most_map_rows / devices.size(), 2));
  }
  return frame;
}

Timeline::Frame FrameSource::next(std::int64_t step, const Timeline& timeline) {
  // Walks may visit this many objects, and one more for every so many that the loop has made.
  constexpr std::int64_t allowance = 300'000, one_in = 32;
  const auto made = static_cast<std::int64_t>(Registry::last_serial() - first_serial_), alive = ledger().objects();
  if (timeline.frames().empty() || walked_ + alive <= allowance + made / one_in) {
    walked_ += alive;
    return take_frame(step);
  }
  Timeline::Frame frame = timeline.frames().back();
  frame.step = step;
  CachingAllocator::Levels now;
  for (const Device device : devices_in_use()) {
    const CachingAllocator::Levels level = runtime(device).allocator.levels();
    now = {now.requested + level.requested, now.reserved + level.reserved};
  }
  MemoryBreakdown& parts = frame.parts;
  std::int64_t& larger =
      parts.saved_for_backward > parts.other_tensors ? parts.saved_for_backward : parts.other_tensors;
  larger = std::max<std::int64_t>(larger + now.requested - parts.live(), 0);
  parts.cache += now.reserved - parts.reserved();
  return frame;
}

}  // namespace tally::detail
