// One watch over a Python loop. It counts steps, reads the meters and captures when the schedule says so, and traces
// the paths that the judge suspects. It judges nothing itself.
#pragma once

#include <chrono>

#include "capture.h"
#include "clock.h"
#include "line_tracer.h"
#include "tally/analysis/balance/schedule.h"
#include "tally/analysis/balance/verdict.h"
#include "tally/analysis/report/report.h"
#include "tally/analysis/report/timeline.h"

namespace tally::python {

class Watcher {
 public:
  Watcher(nb::object reader, nb::object sources, detail::Tolerance tolerance);

  // Returns whether the event ended a step that has news, or the last step, or the watch.
  bool event(Event kind);
  // The first tensor that a step passes to a module tells a longer batch from a leak.
  void note_input(nb::handle arguments);
  // Until the first event, each loop of the user's counts as one, and `after_round` is called for its steps.
  void watch_plain_loops(nb::object after_round);
  // Captures now. `is_last` if the script has ended, with the frames of its exception.
  void look(bool is_last, nb::handle frames);
  void close();

  std::int64_t steps() const { return run_.recording.steps; }
  const std::string& failure() const { return failure_; }
  // Findings that have become certain since the last call, and earlier ones that no longer stand.
  std::vector<std::string> take_news();
  bool has_news() const { return run_.has_news; }
  GrowthReport report();
  std::vector<std::string> names_past_the_cap() const;
  bool is_cut_short() const { return run_.recording.is_cut_short; }
  std::string recording() const { return to_json(run_.recording); }

  nb::object step_function = nb::none();
  std::int64_t last_step = INT64_MAX;

 private:
  // All that begins again once the script's preparations are over.
  struct Run {
    detail::Schedule schedule;
    detail::Recording recording = {};
    Capturer capturer = {};
    Clock clock = {};
    detail::Verdict verdict = {};
    std::set<HolderId> ever_suspect = {};
    std::chrono::steady_clock::time_point started = {};
    std::int64_t own_heap = 0, own_resident = 0, own_blocks = 0;
    std::optional<std::int64_t> input = {};
    bool has_news = false;
    // For the page.
    MemorySample sample = {};
    MemoryBreakdown parts = {};
    std::map<std::string, std::int64_t> bytes_by_device = {};
    detail::SampleLog totals = {};
    detail::Timeline timeline = {};
  };

  void restart();
  bool tick(Event kind, std::uint64_t key);
  void guarded(const std::function<void()>& work);
  void fail(const std::exception& error);
  std::int64_t read_blocks() const;
  detail::Meters read_meters();
  void capture(bool is_final, bool is_last, nb::handle frames);
  std::int64_t walk_into(detail::Look& look, bool is_final, nb::handle frames);
  detail::Verdict verdict_with_guesses();

  Host host_;
  detail::Tolerance tolerance_;
  Run run_;
  LineTracer tracer_;
  std::map<std::string, std::string> told_;  // the holders of early findings, by their lines
  std::string failure_;
  bool is_busy_ = false, is_closed_ = false, is_preparing_ = false;
};

}  // namespace tally::python
