// One watch over a Python loop. It counts steps, reads the meters and captures when the schedule says so, and traces
// the paths that the judge suspects. It judges nothing itself.
#pragma once

#include <chrono>

#include "capture.h"
#include "clock.h"
#include "devices.h"
#include "heap_watch.h"
#include "line_tracer.h"
#include "peak_watch.h"
#include "reserve.h"
#include "rounds.h"
#include "tally/analysis/balance/alarm.h"
#include "tally/analysis/balance/schedule.h"
#include "tally/analysis/balance/verdict.h"
#include "tally/analysis/job/account.h"

namespace tally::python {

class Watcher {
 public:
  Watcher(nb::object reader, nb::object sources, detail::Tolerance tolerance);

  // Returns whether the event ended a step that has news, or the last step, or the watch.
  bool event(Event kind, nb::handle module);
  // Round the call that is an event, even where the script marks its own steps.
  void enter(Event kind, nb::handle callee, nb::handle arguments);
  void leave(Event kind);
  // Until the first event, each loop of the user's counts as one, and `after_round` is called when there is news.
  void watch_plain_loops(nb::object after_round);
  // Captures now. `is_last` if the script has ended, with the frames of its exception.
  void look(bool is_last, nb::handle frames);
  void close();
  void note_other_shortage() { peak_watch_.note_other_shortage(); }

  std::int64_t steps() const { return run_.recording.steps; }
  const std::string& failure() const { return failure_; }
  // `holder` and `store` say which container a forked worker has copied so many bytes of.
  void note_copy(const std::string& holder, nb::handle store, std::int64_t items, std::int64_t bytes);
  detail::Account account();
  std::string recording() const { return to_json(run_.recording); }

  nb::dict roots;             // the script's own objects that none of its variables need lead to
  bool is_spared = false;     // from captures, until it grows or runs a backward
  bool has_finished = false;  // the script has, with no error
  std::int64_t last_step = INT64_MAX;

 private:
  // All that begins again once the script's preparations are over.
  struct Run {
    detail::Schedule schedule;
    detail::Recording recording = {};
    Capturer capturer = {};
    Clock clock = {};
    detail::Alarm alarm = {};
    detail::Verdict verdict = {};
    std::set<HolderId> ever_suspect = {}, searched = {};
    std::chrono::steady_clock::time_point started = {};
    std::int64_t own_heap = 0, own_resident = 0, own_blocks = 0;
    std::optional<std::int64_t> input = {};
    bool has_news = false, has_no_room = false;
    std::int64_t missed = 0, retry_at = 0;  // captures in a row for which the other threads did not pause
    std::vector<detail::Account::Point> points = {};
    Devices devices = {};  // as last read
    std::vector<detail::DeviceBalance> balances = {};
  };

  void restart();
  void stop_judging();
  void note_input(nb::handle arguments);
  void look_at_the_heap();
  void find_roles(nb::handle frames);
  bool tick(Event kind, std::uint64_t key);
  bool takes_its_turn() const;
  void guarded(const std::function<void()>& work);
  void fail(const std::exception& error);
  std::int64_t read_blocks() const;
  detail::Meters read_meters();
  void capture(bool is_final, bool is_last, nb::handle frames);
  std::optional<std::int64_t> walk_into(detail::Look& look, bool is_final, nb::handle frames);
  void guess_stores();
  std::vector<std::string> unwatched() const;

  Host host_;
  detail::Tolerance tolerance_;
  Run run_;
  LineTracer tracer_;
  Rounds rounds_;
  Reserve reserve_;
  PeakWatch peak_watch_{host_};
  HeapWatch heap_watch_{host_, tolerance_.is_strict};
  detail::Peaks peaks_;
  PyThreadState* first_thread_ = nullptr;  // to have an event
  std::string failure_;
  PyThreadState* busy_thread_ = nullptr;
  bool is_closed_ = false, is_preparing_ = false;
};

}  // namespace tally::python
