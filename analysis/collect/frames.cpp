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

}  // namespace tally::detail
