#include "tally/analysis/report/film.h"

#include <algorithm>
#include <utility>

#include "tally/engine/memory/runtime.h"

namespace tally::detail {
namespace {

constexpr std::size_t most_pictures = 50;
constexpr std::size_t most_map_rows = 10;
constexpr std::int64_t most_map_pieces = 100;  // about, for one device

MapRow::Piece piece_of(const BlockInfo& block, const SegmentInfo& segment) {
  const auto size = static_cast<std::int64_t>(block.size);
  return {size, block.requested > 0 ? size : segment.blocks.size() == 1 ? MapRow::cached : 0};
}

// Neighbours that are both too narrow to see become one piece.
MapRow row_of(Device device, const SegmentInfo& segment, std::int64_t pieces) {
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

MapRow sum_of(Device device, std::span<const SegmentInfo* const> segments) {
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

void add_to_map(MemoryMap& map, Device device, std::span<const SegmentInfo> segments, std::size_t most_rows) {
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

void Film::take(std::int64_t step) {
  Picture& picture = pictures_.emplace_back(Picture{step, memory_breakdown(), std::exchange(peak_, 0)});
  const std::vector<Device> devices = devices_in_use();
  for (const Device device : devices) {
    add_to_map(picture.map, device, runtime(device).allocator.segments(),
               std::max<std::size_t>(most_map_rows / devices.size(), 2));
  }
}

void Film::finish(std::int64_t step, bool cut_short) {
  if (!cut_short && pictures_.back().step != step) take(step);
  pictures_.back().peak = std::max(pictures_.back().peak, peak_);
}

bool Film::step(std::int64_t step, std::int64_t peak) {
  peak_ = std::max(peak_, peak);
  if (step % stride_ != 0) return false;
  take(step);
  if (pictures_.size() <= most_pictures) return true;

  // Every other picture goes, and from now on half as many are taken.
  for (std::size_t i = 2; i < pictures_.size(); i += 2) {
    pictures_[i].peak = std::max(pictures_[i].peak, pictures_[i - 1].peak);
    pictures_[i / 2] = std::move(pictures_[i]);
  }
  pictures_.resize(most_pictures / 2 + 1);
  stride_ *= 2;
  return true;
}

}  // namespace tally::detail
