#include "line_tracer.h"

#include <algorithm>

#include "frames.h"
#include "pause.h"
#include "quiet.h"
#include "tally/analysis/balance/diagnosis.h"

namespace tally::python {
namespace {

std::vector<LineTracer*>& tracers() {
  static auto& all = *new std::vector<LineTracer*>;
  return all;
}

using detail::Rise;

constexpr std::int64_t steps_to_trace = 3;  // after the first store, in which a better line may be seen

// Changes if an item of a small container is replaced, other than a number or a string.
std::int64_t digest_of(PyObject* container, const Type& type) {
  constexpr Py_ssize_t largest = 1024;
  std::uint64_t sum = 0;
  if (item_count(container, type) > largest) return 0;
  for_each_referent(container, type.base, [&](PyObject* item) {
    if (!PyFloat_Check(item) && !PyLong_Check(item) && !PyUnicode_Check(item))
      sum += reinterpret_cast<std::uintptr_t>(item);
  });
  return static_cast<std::int64_t>(sum);
}

PyObject* names_in(PyObject* object) { return PyDict_Check(object) ? object : dictionary_of(object); }

PyObject* newest_item(PyObject* container) {
  if (PyList_Check(container)) return PyList_GET_ITEM(container, Py_SIZE(container) - 1);
  PyObject *last = nullptr, *each = nullptr;
  for (Py_ssize_t at = 0; PyDict_Check(container) && PyDict_Next(container, &at, nullptr, &each);) last = each;
  return last;
}

// Where threads start, end and wait. Nothing of the script's is stored there.
bool is_for_waiting(nb::handle code) {
  static const std::array<nb::handle, 2> files = {PyUnicode_FromString("/threading.py"),
                                                  PyUnicode_FromString("/selectors.py")};
  return std::ranges::any_of(files, [&](nb::handle end) {
    return PyUnicode_Tailmatch(reinterpret_cast<PyCodeObject*>(code.ptr())->co_filename, end.ptr(), 0, PY_SSIZE_T_MAX,
                               1) == 1;
  });
}

// A pool's loop is Python's own, and each of its rounds is a call of the user's function.
bool is_a_pools(nb::handle frame) {
  const std::string file = frame.is_valid() ? text_of(code_of(frame).attr("co_filename")) : "";
  return file.ends_with("/multiprocessing/pool.py") || file.ends_with("/futures/thread.py") ||
         file.ends_with("/futures/process.py");
}

// The loops of a module that is being imported have no steps, and neither have those inside one task of a pool.
bool has_no_steps(nb::handle innermost) {
  return std::ranges::any_of(stack_of(innermost), [](const nb::object& frame) {
    const auto* code = reinterpret_cast<PyCodeObject*>(code_of(frame).ptr());
    return PyUnicode_CompareWithASCIIString(code->co_filename, "<frozen importlib._bootstrap>") == 0 ||
           is_a_pools(frame);
  });
}

}  // namespace

LineTracer::~LineTracer() { stop(); }

bool LineTracer::is_available() const { return !is_traced_by_another(trace); }

// Letting go of a probe may run any of the script's code, so tracing ends first.
void LineTracer::stop() {
  on_loop = nullptr;
  is_stopping_ = is_busy_;
  if (is_busy_) return;
  replace_probes([](const Probe&) { return true; });
}

void LineTracer::update_tracing() {
  const bool wanted = (on_loop || !probes_.empty()) && is_available();
  if (wanted) {
    const nb::object frame = visible_frame(current_frame());
    if (frame.is_valid() && !is_busy_) positions_[PyThreadState_Get()] = {line_of(frame), frame.ptr(), ++events_};
  }
  if (std::exchange(is_on_, wanted) == wanted) return;
  if (wanted) {
    tracers().push_back(this);
    return trace_all_threads(trace);
  }
  std::erase(tracers(), this);
  positions_.clear();
  stop_if_idle();
}

void LineTracer::stop_if_idle() {
  if (tracers().empty() && !Pause::is_on() && !is_traced_by_another(trace)) trace_all_threads(nullptr);
}

void LineTracer::replace_probes(const std::function<bool(const Probe&)>& is_dropped, std::vector<Probe> added) {
  // In the middle of another thread's line, the old ones serve until next time.
  if (is_busy_ && busy_thread_ != PyThreadState_Get()) return;
  for (const Probe& probe : probes_) {
    if (!is_dropped(probe)) added.push_back(probe);
  }
  if (!is_available()) added.clear();  // nothing would let go of them
  probes_.swap(added);
  if (probes_.empty()) types_.reset();
  update_tracing();
}

// A line that only refilled a container will do, but the one that makes it larger may yet be seen.
bool LineTracer::is_done(const Case& known) const {
  return known.store && step_ >= known.seen_at + steps_to_trace &&
         (known.rank != refilled || known.of != Rise::Of::items);
}

bool LineTracer::needs(const detail::Recording& recording, const Rise& rise) const {
  const detail::Holder& holder = recording.holders[rise.holder];
  const auto known = cases_.find(rise.holder);
  if (known != cases_.end() && known->second.store) return !is_done(known->second);
  // Nothing holds these in a place that could be read again.
  return !holder.is_linked && !has_no_owner(recording, rise) &&
         !(holder.edge == Edge::unexplained && rise.of != Rise::Of::items) && is_available();
}

void LineTracer::watch(const detail::Recording& recording, const Rise& rise,
                       const std::map<HolderId, std::vector<Spot>>& spots) {
  if (is_busy_ && busy_thread_ != PyThreadState_Get()) return;
  Case& known = cases_[rise.holder];
  known.of = rise.of;
  step_ = recording.steps;
  known.until = step_ + steps_to_trace + 2 * (rise.step - rise.since);
  known.payload.clear();
  const std::vector<HolderId> below = heaviest_below(recording, rise);
  for (std::size_t i = 1; i < below.size(); ++i) {
    const detail::Holder& each = recording.holders[below[i]];
    if (each.edge != Edge::key && each.edge != Edge::attribute) break;
    known.payload.emplace_back(below[i], nb::str(each.name.c_str()));
  }

  // Up to the first name, a change of contents is a store. Above it, only a new object is.
  const bool is_a_container = rise.of == Rise::Of::items && !rise.multiplies;
  std::vector<Probe> added;
  bool has_name = false;
  for (HolderId id = rise.holder; id != no_holder; id = is_a_container ? no_holder : recording.holders[id].parent) {
    const Probe::Measure measure = has_name                     ? Probe::identity
                                   : id != rise.holder          ? Probe::contents
                                   : rise.of == Rise::Of::nodes ? Probe::history
                                                                : Probe::size;
    const auto found = spots.find(id);
    for (const Spot& spot : found == spots.end() ? std::span<const Spot>() : found->second) {
      const bool has_place = spot.place.kind != Place::Kind::none;
      if (has_place) added.push_back({rise.holder, id, measure, spot.place});
      if (!has_name && !has_place) added.push_back({rise.holder, id, measure, {}, spot.object});
    }
    has_name |= recording.holders[id].edge < Edge::item;
  }
  for (Probe& probe : added) {
    const nb::object value = value_of(probe);
    probe.address = reinterpret_cast<std::uintptr_t>(value.ptr());
    probe.largest = probe.state = state_of(probe, value);
  }
  if (!added.empty()) added.push_back({rise.holder, rise.holder, Probe::arrival});
  replace_probes([&](const Probe& old) { return old.holder == rise.holder; }, std::move(added));
}

void LineTracer::begin_step(std::int64_t step) {
  step_ = step;
  events_in_step_ = 0;
  if (probes_.empty()) return;
  // The call that ended this step, such as a backward, may have stored something since the last line.
  if (const nb::object frame = visible_frame(current_frame()); frame.is_valid() && !is_busy_ && ran_alone()) {
    is_busy_ = true;
    busy_thread_ = PyThreadState_Get();
    const auto done = [](bool* is_busy) { *is_busy = false; };
    const std::unique_ptr<bool, decltype(done)> guard(&is_busy_, done);
    for (Probe& probe : probes_) check(probe, frame, line_of(frame));
  }
  const auto is_over = [&](const Probe& probe) {
    return is_done(cases_[probe.holder]) || step > cases_[probe.holder].until;
  };
  if (std::ranges::any_of(probes_, is_over)) replace_probes(is_over);
}

void LineTracer::put_stores_into(detail::Recording& recording) const {
  for (const auto& [id, known] : cases_) {
    if (known.store) recording.holders[id].store = known.store;
  }
}

int LineTracer::trace(PyObject* /*unused*/, PyFrameObject* frame, int what, PyObject* /*argument*/) {
  if (what != PyTrace_CALL && what != PyTrace_LINE && what != PyTrace_RETURN) return 0;
  Pause::wait_here();
  if (Pause::is_shut_out()) return 0;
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

// Whether a change since the last check must be this thread's: each that has run meanwhile was checked as it began to
// wait.
bool LineTracer::ran_alone() const {
  const auto own = positions_.find(PyThreadState_Get());
  return own != positions_.end() && std::ranges::none_of(positions_, [&](const auto& other) {
           return other.second.event > own->second.event && !other.second.is_waiting;
         });
}

// A line that follows itself is a whole loop, or else has a comprehension, whose rounds are no steps.
bool LineTracer::is_a_loop(nb::handle code, int line) {
  const auto [entry, is_new] = loops_.try_emplace({code.ptr(), line}, false);
  if (!is_new) return entry->second;
  const std::string text = host_.line(text_of(code.attr("co_filename")), line).text;
  return entry->second = (text.starts_with("for ") || text.starts_with("while ")) && !text.ends_with(':');
}

void LineTracer::event(nb::handle frame, int what) {
  constexpr std::int64_t most_loop_events = 500'000;  // a script that has no steps must not stay slow
  const Quiet quiet(false);
  if (on_loop && ++loop_events_ > most_loop_events) {
    on_loop = nullptr;
    has_lost_count = true;
    return update_tracing();
  }
  // The loop may have ended. If it has only long steps, the next capture tries again with more patience.
  if (!probes_.empty() && ++events_in_step_ > patience_) {
    patience_ *= 2;
    events_in_step_ = 0;
    return replace_probes([](const Probe&) { return true; });
  }
  const nb::object code = code_of(frame);
  const Owner owner = host_.owner_of_code(code);
  const bool is_waiting = owner == Owner::hidden && is_for_waiting(code);
  if (is_waiting) trace_new_threads(trace);  // before one that is being started can run
  if (owner != Owner::user && probes_.empty()) return;
  const bool was_alone = ran_alone();
  Position& position = positions_[PyThreadState_Get()];
  const Position last = position;
  position.event = ++events_;
  position.is_waiting = is_waiting;
  const bool begins_to_wait = is_waiting && !last.is_waiting;
  if ((owner == Owner::hidden && !begins_to_wait) || host_.is_in_a_trace()) return;

  const bool is_in_a_call = what == PyTrace_CALL || begins_to_wait;
  const nb::object ran = is_in_a_call ? visible_frame(caller_of(frame)) : nb::borrow(frame);
  const bool is_known = was_alone && ran.is_valid() && (is_in_a_call || last.frame == frame.ptr());
  for (Probe& probe : probes_) check(probe, ran, !is_known ? 0 : is_in_a_call ? line_of(ran) : last.line);
  if (begins_to_wait) return;

  const nb::object next = what == PyTrace_RETURN ? visible_frame(caller_of(frame)) : nb::borrow(frame);
  const Position now = next.is_valid() ? Position{line_of(next), next.ptr(), events_} : Position{.is_waiting = true};
  positions_[PyThreadState_Get()] = now;
  if (!on_loop || owner != Owner::user) return;
  const bool is_a_task = what == PyTrace_CALL && is_a_pools(caller_of(frame));
  const bool comes_round = what == PyTrace_LINE && last.frame == now.frame &&
                           (now.line < last.line || (now.line == last.line && is_a_loop(code, now.line)));
  if (is_a_task || (comes_round && !has_no_steps(frame))) {
    const auto callback = on_loop;  // it may clear itself
    callback(is_a_task, reinterpret_cast<std::uintptr_t>(code.ptr()) * 31 + now.line);
  }
}

nb::object LineTracer::value_of(const Probe& probe) const {
  const Place& place = probe.place;
  switch (place.kind) {
    case Place::Kind::entry: return nb::borrow(PyDict_GetItem(place.anchor.ptr(), place.name.ptr()));
    case Place::Kind::attribute: {
      PyObject* own = dictionary_of(place.anchor.ptr());
      return nb::borrow(own ? PyDict_GetItem(own, place.name.ptr()) : nullptr);
    }
    case Place::Kind::cell: return nb::borrow(PyCell_GET(place.anchor.ptr()));
    case Place::Kind::variable: return variable_of(place.anchor, place.index, place.name);
    case Place::Kind::gradient: return host_.reader.attr("gradient_of")(place.anchor);
    case Place::Kind::none: break;
  }
  return probe.object;
}

std::int64_t LineTracer::state_of(const Probe& probe, nb::handle value) {
  if (!value.is_valid() || probe.measure >= Probe::identity) return 0;
  const Type& type = (types_ ? *types_ : types_.emplace(host_)).of(value);
  if (type.reader == Reader::tensor)
    return nb::cast<std::int64_t>(host_.reader.attr(probe.measure == Probe::history ? "stamp_of" : "size_of")(value));
  if (probe.measure != Probe::size) return digest_of(value.ptr(), type);
  const Py_ssize_t items = type.size_of ? -1 : item_count(value.ptr(), type);
  return items >= 0 ? items : shallow_bytes(value.ptr(), type);
}

// A record may join its list first, and get what makes it large later. That later line is then the one to blame.
void LineTracer::await_payload(HolderId holder, nb::handle container) {
  Probe& probe = *std::ranges::find_if(
      probes_, [&](const Probe& each) { return each.holder == holder && each.measure == Probe::arrival; });
  PyObject* object = cases_[holder].payload.empty() ? nullptr : newest_item(container.ptr());
  for (const auto& [edge, name] : cases_[holder].payload) {
    PyObject* names = object && !host_.is_tensor(object) ? names_in(object) : nullptr;
    if (!names) return;
    object = PyDict_GetItem(names, name.ptr());
    if (object && object != Py_None) continue;
    probe.edge = edge;
    probe.place = {Place::Kind::entry, nb::borrow(names), name};
    probe.address = reinterpret_cast<std::uintptr_t>(object);
    return;
  }
}

void LineTracer::check(Probe& probe, nb::handle frame, int line) {
  const nb::handle kept = probe.object.is_valid() ? probe.object : probe.place.anchor;
  if (!kept.is_valid()) return;
  // What only the probes keep alive is the script's garbage, and goes at once.
  const auto keeps_it = [&](const Probe& other) { return other.object.is(kept) || other.place.anchor.is(kept); };
  if (Py_REFCNT(kept.ptr()) <= std::ssize(probes_) &&
      Py_REFCNT(kept.ptr()) <= std::ranges::count_if(probes_, keeps_it)) {
    probe.object.reset();
    probe.place = {};
    return;
  }

  // A tensor's size and version are plain numbers, but another thread's operation may replace its gradient or node.
  std::optional<Pause> pause;
  const auto may_follow_pointers = [&] {
    return !has_several_threads || pause.has_value() || pause.emplace(host_, std::chrono::milliseconds(20)).holds();
  };
  if (probe.place.kind == Place::Kind::gradient && !may_follow_pointers()) return void(probe.is_stale = true);
  if (std::exchange(probe.is_stale, false)) line = 0;

  const nb::object value = value_of(probe);
  const auto address = reinterpret_cast<std::uintptr_t>(value.ptr());
  const std::int64_t state = state_of(probe, value), before = std::exchange(probe.state, state);
  const bool is_replaced = std::exchange(probe.address, address) != address;
  if (!is_replaced && state == before) return;
  const bool is_larger = state > probe.largest;
  if (is_replaced || is_larger) probe.largest = state;
  if (line <= 0 || !value.is_valid() || value.is_none()) return;
  if (probe.measure == Probe::history) {
    // Of `mean.mul_(0.9)` and `mean.add_(x)`, the one that joins new history to the old. A number has none.
    const int inputs =
        host_.is_tensor(value) && may_follow_pointers() ? nb::cast<int>(host_.reader.attr("inputs_of")(value)) : 0;
    if (inputs > 0) blame(probe, frame, line, inputs > 1 ? enlarged : refilled);
  } else if (probe.measure != Probe::size) {
    blame(probe, frame, line, probe.measure == Probe::arrival ? filled_in : replaced);
  } else if (state > before) {
    blame(probe, frame, line, is_larger ? enlarged : refilled);
    if (state == before + 1 && !is_replaced && !host_.is_tensor(value)) await_payload(probe.holder, value);
  } else if (is_replaced && state >= before) {
    blame(probe, frame, line, replaced);
  }
}

void LineTracer::blame(const Probe& probe, nb::handle frame, int line, Rank rank) {
  constexpr std::size_t most_lines = 3;
  if (cases_[probe.holder].rank > rank || trace_new_threads(trace))
    return;  // a thread that was not traced may have done it
  detail::Store store = {.edge = probe.edge};
  for (nb::object each = nb::borrow(frame); each.is_valid() && store.lines.size() < most_lines;
       each = visible_frame(caller_of(each))) {
    const nb::object code = code_of(each);
    const bool is_users = host_.owner_of_code(code) == Owner::user;
    if (!is_users && !each.is(frame)) continue;
    const SourceLine source = host_.line(text_of(code.attr("co_filename")), each.is(frame) ? line : line_of(each));
    if (!store.lines.empty() && store.lines.back().line == source.line && store.lines.back().file == source.file)
      continue;
    is_users ? store.lines.push_back(source) : void(store.library_line = source);
  }
  if (is_stopping_) return;  // another thread has meanwhile begun a new run
  Case& known = cases_[probe.holder];
  if (!known.store || known.rank < rank) known.seen_at = step_;
  has_new_line |= step_ < known.seen_at + steps_to_trace;
  known.store = std::move(store);
  known.rank = rank;
}

}  // namespace tally::python
