#include "tally/analysis/balance/native_leaks.h"

#include <algorithm>

#include "tally/analysis/balance/known_caches.h"

namespace tally::detail {

double rate_of(std::span<const NativePile> piles) {
  double sum = 0;
  for (const NativePile& pile : piles) sum += pile.rate;
  return sum;
}

NativeLeaks find_native_leaks(const Recording& recording, std::span<const Rise> rises, bool batches_grow,
                              std::vector<std::string>& notes) {
  constexpr std::int64_t several = 8;  // rises: a workspace is enlarged a few times
  std::vector<NativePile> piles = recording.piles, steady;
  NativeLeaks leaks = {.cached_a_step = excuse_known_caches(piles, notes)};
  for (const NativePile& pile : recording.piles) {
    const NativeCache* cache = native_cache_called(pile.cache);
    if (cache && cache->is_of_shapes) leaks.shapes_a_step += pile.rate;
  }
  // What a tensor gains in place hangs from blocks that are older than any window, so it seems to have no keeper.
  const bool tensors_swell =
      std::ranges::any_of(recording.holders, [](const Holder& each) { return each.capped_at > 0; }) ||
      std::ranges::any_of(rises, [](const Rise& rise) {
        return rise.of != Rise::Of::items && rise.gained.nodes + rise.gained.tensor_bytes + rise.gained.array_bytes > 0;
      });
  std::erase_if(piles, [&](const NativePile& pile) {
    const bool is_steady =
        !tensors_swell &&
        (pile.is_container || (pile.rises >= several && !pile.slows_down && (pile.multiplies || !batches_grow)));
    if (is_steady) steady.push_back(pile);
    return is_steady;
  });
  for (NativePile& line : merged_by_line(std::move(steady)))
    (line.rate >= least_native_leak ? leaks.certain : piles).push_back(std::move(line));
  leaks.possible = merged_by_line(std::move(piles));
  return leaks;
}

}  // namespace tally::detail
