#include "line_tracer.h"

#include <algorithm>

#include "frames.h"
#include "quiet.h"

namespace tally::python {
namespace {

// A thread has one trace function, which serves every monitor.
std::vector<LineTracer*>& tracers() {
  static auto& all = *new std::vector<LineTracer*>;
  return all;
}

// Changes if an item of a small container is replaced, other than a number or a string.
std::int64_t digest_of(PyObject* container) {
  constexpr Py_ssize_t largest = 1024;
  std::uint64_t sum = 0;
  const auto add = [](PyObject* item, void* total) {
    if (PyObject_IS_GC(item)) *static_cast<std::uint64_t*>(total) += reinterpret_cast<std::uintptr_t>(item);
    return 0;
  };
  if (container_size(container) <= largest) Py_TYPE(container)->tp_traverse(container, add, &sum);
  return static_cast<std::int64_t>(sum);
}

bool starts_a_thread(nb::handle code) {
  const auto* raw = reinterpret_cast<PyCodeObject*>(code.ptr());
  return PyUnicode_CompareWithASCIIString(raw->co_name, "start") == 0 &&
         text_of(raw->co_filename).ends_with("/threading.py");
}

}  // namespace

LineTracer::~LineTracer() { stop(); }

bool LineTracer::is_available() const { return !is_traced_by_another(trace); }

// Letting go of a probe may run any of the script's code, so tracing ends first.
void LineTracer::stop() {
  on_loop = nullptr;
  is_stopping_ = is_busy_;
  if (is_busy_) return;
  const std::vector<Probe> dropped = std::exchange(probes_, {});
  update_tracing();
}

void LineTracer::update_tracing() {
  const bool wanted = (on_loop || !probes_.empty()) && is_available();
  if (wanted) {
    const nb::object frame = visible_frame(current_frame());
    if (frame.is_valid() && !is_busy_) positions_[last_thread_ = PyThreadState_Get()] = {line_of(frame), frame.ptr()};
  }
  if (std::exchange(is_on_, wanted) == wanted) return;
  if (wanted) {
    tracers().push_back(this);
    return trace_all_threads(trace);
  }
  std::erase(tracers(), this);
  positions_.clear();
  if (tracers().empty() && is_available()) trace_all_threads(nullptr);
}

void LineTracer::watch(const Heap& heap, const Slots& slots, const std::vector<Request>& requests) {
  const auto was_probed = [&](nb::handle object) {
    return std::ranges::count_if(probes_, [&](const Probe& old) { return old.object.is(object); });
  };
  constexpr int most_of_a_sort = 32;  // probes for one slot, since each is read at every line
  // The call that ended this step, such as a backward, may have stored something since the last line.
  if (const nb::object frame = visible_frame(current_frame());
      frame.is_valid() && !is_busy_ && last_thread_ == PyThreadState_Get()) {
    for (Probe& probe : probes_) check(probe, frame, line_of(frame));
  }
  for (const Probe& probe : probes_) sightings[probe.slot].kept_an_item_in += probe.is_item && probe.object.is_valid();
  std::vector<Probe> probes;  // another thread may be traced until they are ready
  for (const auto [slot, is_history] : requests) {
    const Slot::Counts &now = slots[slot].now, &before = slots[slot].before;
    int places = 0, objects = 0;
    bool has_item = false;
    for (const Heap::Reference& named : heap.named) {
      if (heap.links[named.link].holder != slot || named.place.kind == Place::Kind::none || ++places > most_of_a_sort)
        continue;
      probes.push_back({.slot = slot, .is_history = is_history, .place = named.place, .is_bulk = now.places == 1});
    }
    for (const detail::Link& link : heap.links) {
      const nb::object& object = heap.found[link.to].object;
      if (link.holder != slot || objects >= most_of_a_sort) continue;
      const Py_ssize_t size = container_size(object.ptr());
      // Only its container and the heap refer to it.
      if (!is_history && !has_item && link.from != nobody && heap.found[link.from].slot == slot &&
          Py_REFCNT(object.ptr()) <= 2 + was_probed(object) && size < 0 && !std::exchange(has_item, true))
        probes.push_back({.slot = slot, .is_history = false, .object = object, .is_item = true});
      if (size < 0 && !(is_history && heap.found[link.to].is_torch)) continue;
      ++objects;
      probes.push_back({.slot = slot,
                        .is_history = is_history,
                        .object = object,
                        .is_bulk = 2 * size > now.items,
                        .by_content = is_history || (now.items == before.items && now.tensors != before.tensors)});
    }
  }
  for (Probe& probe : probes) {
    const nb::object value = value_of(probe);
    probe.identity = reinterpret_cast<std::uintptr_t>(value.ptr());
    probe.largest = probe.state = state_of(probe, value);
  }
  if (is_busy_ && busy_thread_ != PyThreadState_Get())
    return;                             // in the middle of another thread's line, so the old ones serve until next time
  if (!is_available()) probes.clear();  // nothing would let go of them
  probes_.swap(probes);
  update_tracing();
}

int LineTracer::trace(PyObject* /*unused*/, PyFrameObject* frame, int what, PyObject* /*argument*/) {
  if (what != PyTrace_CALL && what != PyTrace_LINE && what != PyTrace_RETURN) return 0;
  for (std::size_t i = 0; i < tracers().size(); ++i) {
    LineTracer& tracer = *tracers()[i];
    if (tracer.is_busy_ || Quiet::is_active()) continue;
    const nb::object keep_alive = nb::borrow(tracer.parent);
    tracer.is_busy_ = true;
    tracer.busy_thread_ = PyThreadState_Get();
    try {
      tracer.event(reinterpret_cast<PyObject*>(frame), what);
    } catch (nb::python_error& error) {
      tracer.is_busy_ = false;
      if (is_for_the_script(error)) return error.restore(), -1;
      tracer.on_failure_(error);
    } catch (const std::exception& error) {
      tracer.on_failure_(error);
    }
    tracer.is_busy_ = false;
    if (tracer.is_stopping_) tracer.stop();
  }
  return 0;
}

nb::object LineTracer::visible_frame(nb::object frame) {
  while (frame.is_valid() && host_.owner_of_code(code_of(frame)) == Owner::hidden) frame = caller_of(frame);
  return frame;
}

void LineTracer::event(nb::handle frame, int what) {
  constexpr std::int64_t most_loop_events = 20'000'000;  // a script that has no steps must not stay slow
  const Quiet quiet(false);
  if (on_loop && ++loop_events_ > most_loop_events) {
    on_loop = nullptr;
    return update_tracing();
  }
  const nb::object code = code_of(frame);
  const Owner owner = host_.owner_of_code(code);
  // A thread that begins and ends within one line is never traced, and its store would be put down to that line.
  if (what == PyTrace_CALL && owner == Owner::hidden && starts_a_thread(code)) thread_started_in_ = step;
  if (owner == Owner::hidden || (owner == Owner::library && probes_.empty())) return;

  PyThreadState* thread = PyThreadState_Get();
  const Position last = positions_[thread];
  const nb::object ran = what == PyTrace_CALL ? visible_frame(caller_of(frame)) : nb::borrow(frame);
  // After another thread has run, a change may be that one's doing.
  const bool is_known = std::exchange(last_thread_, thread) == thread && ran.is_valid() &&
                        (what == PyTrace_CALL || last.frame == frame.ptr());
  for (Probe& probe : probes_) check(probe, ran, !is_known ? 0 : what == PyTrace_CALL ? line_of(ran) : last.line);

  const nb::object next = what == PyTrace_RETURN ? visible_frame(caller_of(frame)) : nb::borrow(frame);
  const Position now = next.is_valid() ? Position{line_of(next), next.ptr()} : Position();
  positions_[thread] = now;
  if (on_loop && what == PyTrace_LINE && owner == Owner::user && last.frame == now.frame && now.line < last.line) {
    const auto callback = on_loop;  // it may clear itself
    callback(reinterpret_cast<std::uintptr_t>(code.ptr()) * 31 + now.line);
  }
}

nb::object LineTracer::value_of(const Probe& probe) const {
  const Place& place = probe.place;
  switch (place.kind) {
    case Place::Kind::entry: return nb::borrow(PyDict_GetItem(place.anchor.ptr(), place.name.ptr()));
    case Place::Kind::cell: return nb::borrow(PyCell_GET(place.anchor.ptr()));
    case Place::Kind::variable: return variable_of(place.anchor, place.index, place.name);
    case Place::Kind::gradient: return host_.reader.attr("gradient_of")(place.anchor);
    case Place::Kind::none: break;
  }
  return probe.object;
}

std::int64_t LineTracer::state_of(const Probe& probe, nb::handle value) const {
  if (!value.is_valid()) return 0;
  if (host_.is_tensor(value))
    return probe.is_history ? nb::cast<std::int64_t>(host_.reader.attr("stamp_of")(value)) : 0;
  return probe.by_content ? digest_of(value.ptr()) : container_size(value.ptr());
}

void LineTracer::check(Probe& probe, nb::handle frame, int line) {
  const auto note_rebuilt = [&] {
    Sightings& seen = sightings[probe.slot];
    if (probe.is_bulk && std::exchange(seen.last_rebuilt, step) != step) ++seen.rebuilt_in;
  };
  const nb::handle kept = probe.object.is_valid() ? probe.object : probe.place.anchor;
  if (!kept.is_valid()) return;
  // What only the probes keep alive is the script's garbage, and goes at once.
  const auto keeps_it = [&](const Probe& other) { return other.object.is(kept) || other.place.anchor.is(kept); };
  if (Py_REFCNT(kept.ptr()) <= std::ssize(probes_) &&
      Py_REFCNT(kept.ptr()) <= std::ranges::count_if(probes_, keeps_it)) {
    if (probe.object.is_valid()) note_rebuilt();
    probe.object.reset();
    probe.place = {};
    return;
  }

  const nb::object value = value_of(probe);
  const auto identity = reinterpret_cast<std::uintptr_t>(value.ptr());
  const std::int64_t state = state_of(probe, value), before = std::exchange(probe.state, state);
  const bool is_replaced = std::exchange(probe.identity, identity) != identity;
  if (!is_replaced && state == before) return;
  const bool is_tensor = value.is_valid() && host_.is_tensor(value), by_size = !is_tensor && !probe.by_content;
  if (is_replaced || (by_size && 2 * state <= before)) note_rebuilt();
  const bool is_larger = state > probe.largest;
  if (is_replaced || is_larger) probe.largest = state;
  if (line <= 0 || !value.is_valid()) return;
  if (probe.is_history) {
    // Of `mean.mul_(0.9)` and `mean.add_(x)`, the one that joins new history to the old.
    // None or a number has none.
    const int inputs =
        is_tensor ? nb::cast<int>(host_.reader.attr("inputs_of")(value)) : 2 * PyObject_IS_GC(value.ptr());
    if (inputs > 0) blame(probe, frame, line, std::min(inputs, 2));
  } else if (is_replaced || !by_size || state > before) {
    blame(probe, frame, line, is_replaced ? 0 : by_size && !is_larger ? 1 : 2);
  }
}

void LineTracer::blame(const Probe& probe, nb::handle frame, int line, int rank) {
  constexpr std::size_t most_lines = 3;
  std::optional<Store>& best = sightings[probe.slot].store;
  if ((best && best->rank > rank) || thread_started_in_ == step || trace_new_threads(trace))
    return;  // a thread that was not traced may have done it
  Store store = {.rank = rank, .order = ++changes_};
  for (nb::object each = nb::borrow(frame); each.is_valid() && store.lines.size() < most_lines;
       each = visible_frame(caller_of(each))) {
    const nb::object code = code_of(each);
    const bool is_users = host_.owner_of_code(code) == Owner::user;
    if (!is_users && !each.is(frame)) continue;
    const SourceLine source = host_.line(text_of(code.attr("co_filename")), each.is(frame) ? line : line_of(each));
    is_users ? store.lines.push_back(source) : void(store.library_line = source);
  }
  best = std::move(store);
}

}  // namespace tally::python
