#include "tally/analysis/growth/sample_log.h"

#include <algorithm>

namespace tally::detail {

void SampleLog::add(const MemorySample& sample) {
  constexpr std::size_t most_entries = 1 << 15;  // 1.75 MiB
  newest_ = sample;
  if (steps_++ % stride_ != 0 || (!entries_.empty() && entries_.back().sample == sample)) return;
  if (entries_.size() == most_entries) {
    for (std::size_t i = 0; i < most_entries / 2; ++i) entries_[i] = entries_[2 * i];
    entries_.resize(most_entries / 2);
    stride_ *= 2;
  }
  entries_.push_back({steps_, sample});
}

MemorySample SampleLog::at(std::int64_t step) const {
  return step == steps_ ? newest_ : std::prev(std::ranges::upper_bound(entries_, step, {}, &Entry::step))->sample;
}

const std::vector<MemorySample>& Samples::all() const {
  std::call_once(listed_, [&] {
    all_.reserve(log_.steps());
    for (std::int64_t step = 1; step <= log_.steps(); ++step) all_.push_back(log_.at(step));
  });
  return all_;
}

}  // namespace tally::detail
