// Finds the line that stores into a slot: it reads the slot again at every line, and blames the one that ran last
// before a change. It is a C trace function, since torch.compile would try to compile one written in Python.
#pragma once

#include <functional>
#include <map>

#include "heap_walk.h"

namespace tally::python {

// A line that changed a slot.
struct Store {
  std::vector<SourceLine> lines = {};  // the user's own, innermost first
  std::optional<SourceLine> library_line = {};
  int rank = -1;  // of several lines, the highest and then the last is blamed
  std::int64_t order = 0;
};

// What tracing has seen of one slot.
struct Sightings {
  std::optional<Store> store = {};
  std::int64_t rebuilt_in = 0, last_rebuilt = 0;  // steps in which its container was replaced or emptied, and the last
  std::int64_t kept_an_item_in = 0;
};

class LineTracer {
 public:
  using Failure = std::function<void(const std::exception&)>;
  LineTracer(Host& host, Failure on_failure) : host_(host), on_failure_(std::move(on_failure)) {}
  ~LineTracer();
  LineTracer(const LineTracer&) = delete;
  LineTracer& operator=(const LineTracer&) = delete;

  // Replaces what is watched. For a history it is the tensors that change, and otherwise the containers.
  struct Request {
    SlotId slot;
    bool is_history;
  };
  void watch(const Heap& heap, const Slots& slots, const std::vector<Request>& requests);
  void stop();
  bool is_available() const;

  nb::handle parent;  // the Python object that this is part of, which may die of what a probe lets go
  std::int64_t step = 0;
  std::map<SlotId, Sightings> sightings;
  // While this is set, it is called as each loop of the user's comes round.
  std::function<void(std::uint64_t key)> on_loop;
  void update_tracing();

 private:
  // A place or an object, as it last was.
  struct Probe {
    SlotId slot;
    bool is_history;
    Place place = {};
    nb::object object = {};
    bool is_item = false;     // one from inside the slot, to see whether it outlives the step
    bool is_bulk = false;     // it has most of the slot's items
    bool by_content = false;  // its items are replaced, and not added to
    std::uintptr_t identity = 0;
    std::int64_t state = 0;
    std::int64_t largest = 0;  // size of its container so far: to take an item out and put one back counts for less
  };
  struct Position {
    int line = 0;
    const void* frame = nullptr;
  };

  static int trace(PyObject* unused, PyFrameObject* frame, int what, PyObject* argument);
  void event(nb::handle frame, int what);
  nb::object value_of(const Probe& probe) const;
  std::int64_t state_of(const Probe& probe, nb::handle value) const;
  void check(Probe& probe, nb::handle frame, int line);
  void blame(const Probe& probe, nb::handle frame, int line, int rank);
  nb::object visible_frame(nb::object frame);

  Host& host_;
  Failure on_failure_;
  std::vector<Probe> probes_;
  std::unordered_map<PyThreadState*, Position> positions_;
  PyThreadState* last_thread_ = nullptr;
  PyThreadState* busy_thread_ = nullptr;
  std::int64_t changes_ = 0, loop_events_ = 0, thread_started_in_ = -1;
  bool is_on_ = false, is_busy_ = false, is_stopping_ = false;
};

}  // namespace tally::python
