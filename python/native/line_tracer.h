// Finds the line that stores on a path: it reads the path's places again at every line, and blames the one that ran
// last before a change. It is a C trace function, since torch.compile would try to compile one written in Python.
#pragma once

#include <functional>
#include <map>

#include "tally/analysis/balance/rises.h"
#include "walk.h"

namespace tally::python {

class LineTracer {
 public:
  using Failure = std::function<void(const std::exception&)>;
  LineTracer(Host& host, Failure on_failure) : host_(host), on_failure_(std::move(on_failure)) {}
  ~LineTracer();
  LineTracer(const LineTracer&) = delete;
  LineTracer& operator=(const LineTracer&) = delete;

  // Whether its line is still to be found.
  bool needs(const detail::Recording& recording, const detail::Rise& rise) const;
  // Replaces the probes of this rise. It is traced until a few steps after a store, or until it has come to rest.
  void watch(const detail::Recording& recording, const detail::Rise& rise,
             const std::map<HolderId, std::vector<Spot>>& spots);
  void begin_step(std::int64_t step);
  bool has_probes() const { return !probes_.empty(); }
  void put_stores_into(detail::Recording& recording) const;
  void forget() { cases_.clear(); }
  void stop();

  nb::handle parent;  // the Python object that this is part of, which may die of what a probe lets go
  // While this is set, it is called as each loop of the user's comes round.
  std::function<void(bool is_a_task, std::uint64_t key)> on_loop;
  void update_tracing();
  bool has_lost_count = false;  // of those loops, which had too many lines
  bool has_new_line = false;
  bool has_several_threads = false;  // that run a model

  // A thread has one trace function, which serves every monitor, and pauses.
  static int trace(PyObject* unused, PyFrameObject* frame, int what, PyObject* argument);
  static void stop_if_idle();

 private:
  // Of several lines, the one with the highest rank is blamed, and of those the last.
  enum Rank : std::int8_t { unseen = -1, replaced, refilled, enlarged, filled_in };
  struct Case {
    detail::Rise::Of of = {};
    std::optional<detail::Store> store = {};
    Rank rank = unseen;
    std::int64_t seen_at = 0, until = 0;
    std::vector<std::pair<HolderId, nb::object>> payload = {};  // the names from an item down to most of its bytes
  };
  // A place or an object, as it last was.
  struct Probe {
    HolderId holder, edge;
    enum Measure : std::uint8_t { size, history, contents, identity, arrival } measure;
    Place place = {};
    nb::object object = {};
    std::uintptr_t address = 0;
    std::int64_t state = 0;
    std::int64_t largest = 0;  // size so far: to take an item out and put one back counts for less
    bool is_stale = false;     // it could not be read after the last line
  };
  struct Position {
    int line = 0;
    const void* frame = nullptr;
    std::int64_t event = 0;   // its last
    bool is_waiting = false;  // for another thread, or for input
  };

  bool is_available() const;
  bool is_done(const Case& known) const;
  bool ran_alone() const;
  bool is_a_loop(nb::handle code, int line);
  void event(nb::handle frame, int what);
  void replace_probes(const std::function<bool(const Probe&)>& is_dropped, std::vector<Probe> added = {});
  nb::object value_of(const Probe& probe) const;
  std::int64_t state_of(const Probe& probe, nb::handle value);
  void check(Probe& probe, nb::handle frame, int line);
  void await_payload(HolderId holder, nb::handle container);
  void blame(const Probe& probe, nb::handle frame, int line, Rank rank);
  nb::object visible_frame(nb::object frame);

  Host& host_;
  Failure on_failure_;
  std::map<HolderId, Case> cases_;
  std::vector<Probe> probes_;
  std::optional<Types> types_;  // while there are probes
  std::unordered_map<PyThreadState*, Position> positions_;
  std::map<std::pair<const void*, int>, bool> loops_;  // by code and line
  PyThreadState* busy_thread_ = nullptr;
  std::int64_t step_ = 0, loop_events_ = 0, events_ = 0;
  std::int64_t events_in_step_ = 0, patience_ = 250'000;
  bool is_on_ = false, is_busy_ = false, is_stopping_ = false;
};

}  // namespace tally::python
