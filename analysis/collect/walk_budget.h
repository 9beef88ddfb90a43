#pragma once

#include "tally/engine/core/ledger.h"
#include "tally/engine/core/registry.h"

namespace tally::detail {

// A walk over all that is alive would, again and again in a long leak, cost more than the loop itself.
class WalkBudget {
 public:
  // The first walk is free. All may visit this many objects, and one more for every so many that the loop has made.
  bool allows_one() {
    constexpr std::int64_t allowance = 300'000, one_in = 32;
    const auto made = static_cast<std::int64_t>(Registry::last_serial() - first_serial_);
    const std::int64_t alive = ledger().objects();
    if (walked_ > 0 && walked_ + alive > allowance + made / one_in) return false;
    walked_ += alive;
    return true;
  }

 private:
  std::uint64_t first_serial_ = Registry::last_serial();
  std::int64_t walked_ = 0;
};

}  // namespace tally::detail
