// What one watched process knows of itself. It hands this on after each capture, so that it outlives the process.
#pragma once

#include <string_view>

#include "tally/analysis/growth/judge.h"
#include "tally/analysis/peak/peak.h"
#include "tally/analysis/report/balance.h"
#include "tally/analysis/report/report.h"

namespace tally::detail {

struct Account {
  struct Charge {
    Finding finding = {};
    bool is_certain = false;  // enough to say while the loop is still running
  };
  // For the page.
  struct Point {
    std::int64_t step = 0;
    MemorySample sample = {};
    MemoryBreakdown parts = {};
  };
  // Each speaks for the job better than those before it.
  enum class Steps : std::uint8_t { none, of_plain_loops, of_tasks, of_a_worker, of_a_model };

  std::int64_t steps = 0;
  Steps kind = Steps::none;
  Judgement judgement = {};
  std::vector<Charge> charges = {};
  Balance balance = {};  // which names the process
  std::vector<Point> points = {};
  Peaks peaks = {};
  std::vector<std::string> unwatched = {};
  bool has_failed = false;  // the watcher has
  bool is_final = false;
};

GrowthReport report_of(const Account& account);

std::string to_json(const Account& account);
Account account_from(std::string_view json);

}  // namespace tally::detail
