// An allocator's segments, coarse enough to draw.
#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "tally/engine/memory/segment.h"

namespace tally::detail {

// One segment, or the sum of the many that there is no room for.
struct MapRow {
  static constexpr std::int64_t cached = -1;
  struct Piece {
    std::int64_t size = 0;
    std::int64_t live = 0;  // how much of it is in use, since small blocks share a piece; or `cached`
    bool operator==(const Piece&) const = default;
  };

  std::string device = {};
  std::int64_t segments = 1;
  Vector<Piece> pieces = {};
  bool operator==(const MapRow&) const = default;
};
using MemoryMap = Vector<MapRow>;

inline constexpr std::size_t most_map_rows = 10;

// Adds one device's segments to a map, in about `most_rows` rows.
void add_to_map(MemoryMap& map, const std::string& device, std::span<const SegmentInfo> segments,
                std::size_t most_rows = most_map_rows);

}  // namespace tally::detail
