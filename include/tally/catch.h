// Zero-growth assertions for Catch2 2 and 3. The arguments are those of check_growth:
//
//   REQUIRE_NO_GROWTH([&] { train_one_batch(); });
//   CHECK_NO_GROWTH(step, {.steps = 60});
#pragma once

#ifndef CATCH_VERSION_MAJOR
#ifdef TWOBLUECUBES_SINGLE_INCLUDE_CATCH_HPP_INCLUDED
// Catch2 2 is here already.
#elif __has_include(<catch2/catch_test_macros.hpp>)
#include <catch2/catch_test_macros.hpp>
#else
#include <catch2/catch.hpp>
#endif
#endif

#include "tally/analysis/collect/check.h"

namespace tally::detail {

struct GrowthAssertion {
  void (*judge)(const GrowthReport&);
  void operator()(const std::function<void()>& step, const GrowthOptions& options = {}) const {
    judge(check_growth(step, options));
  }
};

}  // namespace tally::detail

// The step is no argument of a macro, or every line of a lambda written in place would be known by the first one.
#define TALLY_ASSERT_NO_GROWTH(assert_false)                                \
  ::tally::detail::GrowthAssertion {                                        \
    [](const ::tally::GrowthReport& tally_report) {                         \
      INFO((tally_report.grows() ? ::tally::to_string(tally_report) : "")); \
      assert_false(tally_report.grows());                                   \
    }                                                                       \
  }

#define REQUIRE_NO_GROWTH TALLY_ASSERT_NO_GROWTH(REQUIRE_FALSE)
#define CHECK_NO_GROWTH TALLY_ASSERT_NO_GROWTH(CHECK_FALSE)
