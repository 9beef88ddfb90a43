#include "tally/analysis/process/filling.h"

#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>

namespace tally::detail {

void Filling::look(std::int64_t step) {
  constexpr std::int64_t looks_a_doubling = 8;
  if (is_written_over_ || step < next_step_) return;
  // Through the kernel, since the block may have been freed where no hook could hear.
  Words words = {};
  std::array<iovec, std::tuple_size_v<Words>> from = {};
  for (std::size_t i = 0; i < from.size(); ++i)
    from[i] = {reinterpret_cast<void*>(address_ + i * stride_), sizeof(words[0])};  // NOLINT(performance-no-int-to-ptr)
  const iovec into = {words.data(), sizeof(words)};
  is_written_over_ = process_vm_readv(getpid(), &into, 1, from.data(), from.size(), 0) != sizeof(words);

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
}

Trend Filling::trend(std::int64_t step, std::int64_t warmup) const {
  return is_written_over_ ? Trend() : series_.byte_trend(step, warmup);
}

}  // namespace tally::detail
