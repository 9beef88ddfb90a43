// What the meters gained that no path accounts for.
#pragma once

#include "tally/analysis/balance/native_leaks.h"
#include "tally/analysis/holder/diagnose.h"
#include "tally/analysis/report/balance.h"

namespace tally::detail {

inline constexpr std::int64_t material_bytes = 8 << 20;  // resident memory and malloc's total are noisy below this

// Growth with no holder.
struct Remainder {
  Cause cause;
  Fix fix;
  std::string holder;
  double bytes_a_step = 0;
  std::int64_t since = 0, bytes = 0;
  bool is_on_host = true;
  std::optional<NativePile> pile = {};  // if its stack is known
};

// Puts each meter's rise down to the rises that can own it, and returns the rest.
std::vector<Remainder> settle_meters(const Recording& recording, std::vector<Rise>& rises, const NativeLeaks& native);
double device_cache_a_step(const Recording& recording);  // 0 unless it rises, and faster than what is allocated
bool batches_grow_in(const Recording& recording);
double descriptors_a_step(const Recording& recording);  // 0 unless they grow

// Resident memory by kind, and its rise since the warm-up.
std::optional<Resident> resident_of(const Recording& recording, std::span<const Rise> all, std::span<const Rise> guilty,
                                    std::span<const Remainder> rest, double cached_a_step);

}  // namespace tally::detail
