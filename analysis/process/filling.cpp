#include "tally/analysis/process/filling.h"

#include <algorithm>

#include "tally/analysis/process/read_words.h"

namespace tally::detail {

bool Filling::look(std::int64_t step) {
  constexpr std::int64_t looks_a_doubling = 8;
  if (is_written_over_ || step < next_step_) return false;
  Words words = {};
  std::array<std::uintptr_t, std::tuple_size_v<Words>> addresses = {};
  for (std::size_t i = 0; i < addresses.size(); ++i) addresses[i] = address_ + i * stride_;
  is_written_over_ = !read_words(addresses, words);

  if (first_step_ == 0) series_.add(first_step_ = step, 0);
  next_step_ = step + 1 + (step - first_step_) / looks_a_doubling;
  const std::int64_t before = filled_;
  for (std::int64_t i = 0; i < std::ssize(words) && step > first_step_; ++i) {
    if (words[i] == words_[i]) continue;
    is_written_over_ |= i + 1 < before;
    filled_ = std::max(filled_, i + 1);
  }
  words_ = words;
  if (filled_ > before) series_.add(step, filled_ * stride_);
  return is_written_over_ || (filled_ > before && series_.rises() > 1);
}

Trend Filling::trend(std::int64_t step, std::int64_t warmup) const {
  return is_written_over_ ? Trend() : series_.byte_trend(step, warmup);
}

}  // namespace tally::detail
