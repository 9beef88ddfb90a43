// The ledger of tensors, against a plain count.
#include <algorithm>
#include <map>
#include <random>

#include "tally/analysis/process/tensor_ledger.h"
#include "tally/catch.h"

namespace {

using tally::detail::TensorLedger;

tally::detail::Peaks peaks_in(const TensorLedger& ledger) {
  const auto origin = [](tally::detail::SiteId site) {
    return tally::detail::Origin{.frames = {{{"train.py", static_cast<int>(site)}}}};
  };
  return explain(ledger.moments(true), {origin});
}

}  // namespace

TEST_CASE("the ledger's peak, its step and its lines are those of a plain count") {
  for (unsigned seed = 0; seed < 50; ++seed) {
    std::mt19937 random(seed);
    TensorLedger ledger;
    std::map<TensorLedger::Address, TensorLedger::Request> live;
    std::map<int, std::int64_t> lines_at_peak;
    std::int64_t level = 0, peak = 0, peak_step = 0;
    for (std::int64_t step = 1; step <= 20; ++step) {
      ledger.call_begins(1, 0);
      for (int event = 0; event < 40; ++event) {
        const TensorLedger::Address address = 1 + random() % 200;
        if (const auto old = live.extract(address)) {
          ledger.freed(address);
          level -= old.mapped().bytes;
          continue;
        }
        live[address] = {"cpu", std::int64_t(1 + random() % 1000), tally::detail::SiteId(1 + random() % 5)};
        ledger.allocated(address, live[address]);
        if (random() % 3 == 0) ledger.saved(address, {});
        if ((level += live[address].bytes) <= peak) continue;
        peak = level;
        peak_step = step;
        lines_at_peak.clear();
        for (const auto& each : live) lines_at_peak[static_cast<int>(each.second.site)] += each.second.bytes;
      }
      ledger.step_ends();
    }
    CAPTURE(seed);
    const tally::detail::Peak found = peaks_in(ledger).highest.value_or(tally::detail::Peak());
    CHECK(found.bytes == peak);
    CHECK(found.step == peak_step);
    std::map<int, std::int64_t> lines;
    for (const auto& line : found.lines) lines[line.origin.frames.at(0).place.line] = line.bytes;
    CHECK(lines == lines_at_peak);
    CHECK(
        std::ranges::any_of(found.course, [&](const auto& at) { return tally::detail::total_of(at.second) == peak; }));
  }
}

TEST_CASE("the ledger's own memory follows the live blocks, and not the length of the run") {
  const auto own_bytes = [](std::uint64_t allocations, std::uint64_t alive, bool has_steps) {
    TensorLedger ledger;
    for (std::uint64_t i = 0; i < allocations; ++i) {
      ledger.allocated(i + alive, {"cpu", 4});
      ledger.freed(i);
      if (has_steps && i % 100 == 0) ledger.step_ends();
    }
    return ledger.own_bytes();
  };
  for (const bool has_steps : {true, false})
    CHECK(own_bytes(300'000, 10, has_steps) == own_bytes(150'000, 10, has_steps));
  CHECK(own_bytes(100'000, 100'000, true) < 100'000 * 160);
}

TEST_CASE("a request that its operation tries again with less has not run out of memory") {
  const auto runs_out = [](tally::detail::SiteId next_site) {
    TensorLedger ledger;
    ledger.refused({.device = "cuda:0", .bytes = 1000, .site = 1, .may_be_retried = true});
    ledger.allocated(1, {"cuda:0", 10, next_site});
    return peaks_in(ledger).shortage.has_value();
  };
  CHECK_FALSE(runs_out(1));
  CHECK(runs_out(2));
}
