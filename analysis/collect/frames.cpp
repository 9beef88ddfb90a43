#include "tally/analysis/collect/frames.h"

#include <algorithm>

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

Timeline::Frame estimate_frame(std::int64_t step, Timeline::Frame frame) {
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
