#include "tally/analysis/report/memory_map.h"

#include <algorithm>
#include <vector>

namespace tally::detail {
namespace {

constexpr std::int64_t most_map_pieces = 100;  // about, for one device

MapRow::Piece piece_of(const BlockInfo& block, const SegmentInfo& segment) {
  const auto size = static_cast<std::int64_t>(block.size);
  return {size, block.requested > 0 ? size : segment.blocks.size() == 1 ? MapRow::cached : 0};
}

// Neighbours that are both too narrow to see become one piece.
MapRow row_of(const std::string& device, const SegmentInfo& segment, std::int64_t pieces) {
  const std::int64_t narrow = static_cast<std::int64_t>(segment.size) / pieces;
  MapRow row = {device};
  for (const BlockInfo& block : segment.blocks) {
    const MapRow::Piece piece = piece_of(block, segment);
    if (row.pieces.empty() || row.pieces.back().size >= narrow || piece.size >= narrow) {
      row.pieces.push_back(piece);
    } else {
      row.pieces.back().size += piece.size;
      row.pieces.back().live += piece.live;
    }
  }
  return row;
}

MapRow sum_of(const std::string& device, std::span<const SegmentInfo* const> segments) {
  MapRow row = {device, std::ssize(segments), {{}, {}, {0, MapRow::cached}}};
  for (const SegmentInfo* segment : segments) {
    for (const BlockInfo& block : segment->blocks) {
      const MapRow::Piece piece = piece_of(block, *segment);
      row.pieces[piece.live > 0 ? 0 : piece.live == 0 ? 1 : 2].size += piece.size;
    }
  }
  row.pieces[0].live = row.pieces[0].size;
  std::erase_if(row.pieces, [](const MapRow::Piece& piece) { return piece.size == 0; });
  return row;
}

}  // namespace

void add_to_map(MemoryMap& map, const std::string& device, std::span<const SegmentInfo> segments,
                std::size_t most_rows) {
  std::vector<const SegmentInfo*> largest;
  for (const SegmentInfo& segment : segments) largest.push_back(&segment);
  std::ranges::stable_sort(largest, std::greater(), &SegmentInfo::size);
  const std::size_t drawn = largest.size() <= most_rows ? largest.size() : most_rows - 1;
  for (std::size_t i = 0; i < drawn; ++i) {
    map.push_back(
        row_of(device, *largest[i], std::max<std::int64_t>(most_map_pieces / static_cast<std::int64_t>(drawn), 1)));
  }
  if (drawn < largest.size()) map.push_back(sum_of(device, std::span(largest).subspan(drawn)));
}

}  // namespace tally::detail
