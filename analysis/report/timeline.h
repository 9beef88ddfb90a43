// Memory all through a run, for its HTML page. However long the run, it keeps few frames, evenly spaced.
#pragma once

#include <cstdint>
#include <optional>

#include "tally/analysis/report/memory_map.h"
#include "tally/engine/memory/breakdown.h"

namespace tally::detail {

class Timeline {
 public:
  struct Frame {
    std::int64_t step = 0;  // 0 is before the first
    MemoryBreakdown parts = {};
    MemoryMap map = {};
    std::int64_t peak = 0;  // of live bytes since the frame before, from note_peak()
  };

  // Call it for every step, so that a peak between two frames is not lost.
  void note_peak(std::int64_t live_bytes);
  // Frames are costly to take, so the caller asks first.
  bool wants(std::int64_t step) const { return step % stride_ == 0; }
  void add(Frame frame);
  // `last` may be of any step. Without it, the peak since the latest frame counts as that frame's.
  void finish(std::optional<Frame> last);

  const Vector<Frame>& frames() const { return frames_; }

 private:
  void append(Frame frame);

  Vector<Frame> frames_;
  std::int64_t stride_ = 1;
  std::int64_t peak_ = 0;
};

}  // namespace tally::detail
