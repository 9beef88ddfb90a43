#include "tally/analysis/report/timeline.h"

#include <algorithm>
#include <utility>

namespace tally::detail {

void Timeline::note_peak(std::int64_t live_bytes) { peak_ = std::max(peak_, live_bytes); }

void Timeline::append(Frame frame) {
  frame.peak = std::exchange(peak_, 0);
  frames_.push_back(std::move(frame));
}

void Timeline::add(Frame frame) {
  constexpr std::size_t most_frames = 50;  // even, so that the newest frame survives the thinning
  append(std::move(frame));
  if (frames_.size() <= most_frames) return;

  // Every other frame goes, and from now on half as many are taken.
  for (std::size_t i = 2; i < frames_.size(); i += 2) {
    frames_[i].peak = std::max(frames_[i].peak, frames_[i - 1].peak);
    frames_[i / 2] = std::move(frames_[i]);
  }
  frames_.resize(most_frames / 2 + 1);
  stride_ *= 2;
}

void Timeline::finish(std::optional<Frame> last) {
  if (last) append(std::move(*last));
  if (!frames_.empty()) frames_.back().peak = std::max(frames_.back().peak, peak_);
}

}  // namespace tally::detail
