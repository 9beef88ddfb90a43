// Pictures of memory from all through a run, for its HTML page. However long the run, there are few of them.
#pragma once

#include <span>

#include "tally/engine/memory/breakdown.h"
#include "tally/engine/memory/segment.h"

namespace tally::detail {

// One segment, coarse enough to draw, or the sum of the many that there is no room for.
struct MapRow {
  static constexpr std::int64_t cached = -1;
  struct Piece {
    std::int64_t size = 0;
    std::int64_t live = 0;  // how much of it is in use, since small blocks share a piece; or `cached`
  };
  Device device = {};
  std::int64_t segments = 1;
  Vector<Piece> pieces = {};
};
using MemoryMap = Vector<MapRow>;

// Adds one device's segments to a map, in about `most_rows` rows.
void add_to_map(MemoryMap& map, Device device, std::span<const SegmentInfo> segments, std::size_t most_rows = 10);

struct Picture {
  std::int64_t step = 0;  // 0 is before the first
  MemoryBreakdown parts = {};
  std::int64_t peak = 0;  // of live bytes, since the picture before
  MemoryMap map = {};
};

class Film {
 public:
  // Returns whether it took a picture.
  bool step(std::int64_t step, std::int64_t peak);
  // Makes `step` the last picture. If the loop was cut short, its memory may be gone by now, and only the peak is
  // added.
  void finish(std::int64_t step, bool cut_short);
  const Vector<Picture>& pictures() const { return pictures_; }

 private:
  void take(std::int64_t step);

  Vector<Picture> pictures_;
  std::int64_t stride_ = 1;
  std::int64_t peak_ = 0;
};

}  // namespace tally::detail
