// Whether a container still fills the room that it has doubled to. Its next allocation may be as far off as the whole
// run has lasted, so this looks at a few of its words instead. One that is written over is a buffer, and is not
// filling.
#pragma once

#include <array>
#include <cstdint>

#include "tally/analysis/growth/floor.h"

namespace tally::detail {

class Filling {
 public:
  Filling(std::uintptr_t address, std::int64_t bytes) : address_(address), stride_(bytes / std::ssize(words_)) {}

  // Returns whether that has told more of its trend.
  bool look(std::int64_t step);
  Trend trend(std::int64_t step, std::int64_t warmup) const;

 private:
  using Words = std::array<std::uint64_t, 128>;

  Words words_ = {};
  std::uintptr_t address_;
  std::int64_t stride_;
  std::int64_t filled_ = 0;  // words, up to the last that has changed
  std::int64_t first_step_ = 0, next_step_ = 0;
  bool is_written_over_ = false;
  Floor series_;
};

}  // namespace tally::detail
