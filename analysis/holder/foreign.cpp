#include "tally/analysis/holder/foreign.h"

#include "tally/analysis/balance/known_caches.h"
#include "tally/engine/core/bytes.h"
#include "tally/engine/core/fail.h"

namespace tally::detail {

double excuse_known_caches(std::vector<NativePile>& piles, std::vector<std::string>& notes) {
  std::map<std::string, NativePile> sums;
  for (const NativePile& pile : piles) {
    sums[pile.cache].rate += pile.rate;
    sums[pile.cache].bytes += pile.bytes;
  }
  double excused = 0;
  for (const auto& [name, sum] : sums) {
    const NativeCache* cache = native_cache_called(name);
    if (!cache || sum.bytes > cache->most_bytes) continue;
    if (cache->bound)
      notes.push_back(text("{} has gained about {}, {} a step. It {}", cache->what, format_bytes(sum.bytes),
                           format_bytes(sum.rate), cache->bound));
    excused += sum.rate;
    std::erase_if(piles, [&](const NativePile& pile) { return pile.cache == cache->what; });
  }
  return excused;
}

std::vector<NativePile> merged_by_line(std::vector<NativePile> piles) {
  const auto key_of = [](const NativePile& pile) {
    const auto spelled = [](const SourceLine& line) { return text("{}:{}", line.file, line.line); };
    return std::tuple(pile.lines.empty() ? "" : spelled(pile.lines[0]),
                      spelled(pile.lines.empty() ? pile.library_line.value_or(SourceLine()) : SourceLine()),
                      pile.operation);
  };
  std::ranges::stable_sort(piles, std::greater(), &NativePile::rate);
  std::vector<NativePile> merged;
  for (NativePile& pile : piles) {
    const auto same = std::ranges::find(merged, key_of(pile), key_of);
    if (same == merged.end()) {
      merged.push_back(std::move(pile));
      continue;
    }
    same->rate += pile.rate;
    same->bytes += pile.bytes;
    same->is_objects |= pile.is_objects;
  }
  std::ranges::stable_sort(merged, std::greater(), &NativePile::rate);
  return merged;
}

Diagnosis diagnosis_of(const NativePile& pile, std::int64_t step) {
  return {{.cause = pile.is_objects ? Cause::lost_reference : Cause::foreign,
           .lines = pile.lines,
           .operation = pile.operation,
           .host_bytes = pile.bytes,
           .step = step,
           .library_line = pile.library_line,
           .native_stack = pile.native_stack},
          pile.is_objects                                   ? Fix::own_reference
          : pile.native_stack.empty() && pile.lines.empty() ? Fix::search_own_heap
          : pile.operation.empty()                          ? Fix::free_in_function
                                                            : Fix::free_in_operation};
}

}  // namespace tally::detail
