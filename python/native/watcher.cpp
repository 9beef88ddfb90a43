#include "watcher.h"

#include <unistd.h>

#include <algorithm>
#include <bit>

#include <fmt/ranges.h>

#include "advice.h"
#include "frames.h"
#include "free_tuples.h"
#include "pause.h"
#include "quiet.h"
#include "tally/analysis/balance/names.h"
#include "tally/engine/core/fail.h"

namespace tally::python {

using detail::Look, detail::Meters, detail::Rise, detail::text;

namespace {

// A script that is about to run out of memory may leave none for a walk. That is no fault of the watcher's.
bool is_for_want_of_room(const std::exception& error) {
  const auto* raised = dynamic_cast<const nb::python_error*>(&error);
  return raised ? raised->matches(PyExc_MemoryError) : dynamic_cast<const std::bad_alloc*>(&error) != nullptr;
}

bool has_room_for(const std::function<void()>& work) {
  try {
    work();
    return true;
  } catch (const std::exception& error) {
    if (!is_for_want_of_room(error)) throw;
    return false;
  }
}

}  // namespace

Watcher::Watcher(nb::object reader, nb::object sources, detail::Tolerance tolerance)
    : host_(std::move(reader), std::move(sources)),
      tolerance_(std::move(tolerance)),
      run_{detail::Schedule()},
      tracer_(host_, [this](const std::exception& error) { fail(error); }) {
  restart();
  const Quiet quiet;
  peak_watch_.start();
}

void Watcher::restart() {
  run_ = {detail::Schedule(tolerance_.is_strict)};
  tracer_.forget();
  heap_watch_.close();
}

void Watcher::watch_plain_loops(nb::object after_round) {
  const Quiet quiet;
  is_preparing_ = true;
  tracer_.on_loop = [this, after_round = std::move(after_round)](bool is_a_task, std::uint64_t key) {
    if (tick(is_a_task ? Event::task : Event::loop, key) && (run_.has_news || is_closed_)) after_round();
  };
  tracer_.update_tracing();
}

void Watcher::close() {
  stop_judging();
  peak_watch_.stop();
}

// The ledger needs no walk, and can still say why memory ran out.
void Watcher::stop_judging() {
  is_closed_ = true;
  tracer_.stop();
  heap_watch_.close();
  reserve_.release();
  roots.clear();
}

void Watcher::fail(const std::exception& error) {
  if (is_for_want_of_room(error) && !tolerance_.is_strict) {
    run_.has_no_room = true;
  } else if (failure_.empty()) {
    failure_ = error.what();
  }
  stop_judging();
}

// A thread waits for another that is in the watcher, so that no step is lost.
bool Watcher::takes_its_turn() const {
  if (Pause::is_shut_out()) return false;
  if (busy_thread_) Pause::wait_while([&] { return busy_thread_ && busy_thread_ != PyThreadState_Get(); });
  return !busy_thread_;
}

void Watcher::guarded(const std::function<void()>& work) {
  busy_thread_ = PyThreadState_Get();
  try {
    host_.collector_is_on = Quiet::collector_is_on();
    const Quiet quiet;
    work();
  } catch (const nb::python_error& error) {
    busy_thread_ = nullptr;
    if (is_for_the_script(error)) throw;
    fail(error);
  } catch (const std::exception& error) {
    fail(error);
  }
  busy_thread_ = nullptr;
  Pause::let_others_go();
}

bool Watcher::event(Event kind, nb::handle module) {
  if (Quiet::is_active() || !takes_its_turn() || (is_closed_ && steps() < last_step)) return false;
  if (std::exchange(is_preparing_, false)) {
    const Quiet quiet;
    tracer_.stop();
    restart();
    peak_watch_.count_steps_anew();
  }
  run_.recording.backwards += kind == Event::backward || kind == Event::manual;  // which may well have one
  if (!first_thread_) first_thread_ = PyThreadState_Get();
  tracer_.has_several_threads |= first_thread_ != PyThreadState_Get();
  is_spared &= kind != Event::backward;
  const std::uint64_t key = kind >= Event::fetch ? 1 : stack_key();
  if (kind == Event::module && !rounds_.begins_one(key, first_layer_of(module))) return false;
  if (is_closed_ || steps() >= last_step)
    return run_.clock.tick(kind, key);  // the script was told to stop, and goes on
  return tick(kind, key) && (run_.has_news || is_closed_ || steps() >= last_step);
}

void Watcher::enter(Event kind, nb::handle callee, nb::handle arguments) {
  if (is_closed_ || Quiet::is_active() || Pause::is_shut_out()) return;
  if (kind == Event::module) {
    note_input(arguments);
    if (is_spared) return;
    if (!peak_watch_.knows(callee) && takes_its_turn()) guarded([&] { peak_watch_.get_to_know(callee); });
    try {
      peak_watch_.hook_new_libraries();
      Hearing::activity.is_in_evaluation = peak_watch_.is_an_evaluation(callee, arguments);
    } catch (const std::exception&) {
      guarded([] { throw; });
    }
  }
  if (kind == Event::backward) heap_watch_.backward_begins();
  peak_watch_.enter(kind, callee, arguments);
}

void Watcher::leave(Event kind) {
  if (kind == Event::backward) heap_watch_.backward_ends();
  peak_watch_.leave(kind);
}

// The first tensor that a step passes to a module tells a longer batch from a leak.
void Watcher::note_input(nb::handle arguments) {
  if (run_.input || !run_.schedule.may_capture_next() || is_closed_ || busy_thread_ || Quiet::is_active() ||
      Pause::is_shut_out())
    return;
  for (const nb::handle each : arguments) {
    if (host_.is_tensor(each))
      return guarded([&] { run_.input = nb::cast<std::int64_t>(host_.reader.attr("size_of")(each)); });
  }
}

bool Watcher::tick(Event kind, std::uint64_t key) {
  if (is_closed_ || busy_thread_ || (kind == Event::manual && host_.is_in_a_trace()) || !run_.clock.tick(kind, key))
    return false;
  if (!tracer_.parent.is_valid()) tracer_.parent = nb::find(this);
  const std::int64_t step = ++run_.recording.steps;
  peak_watch_.step_ends();
  if (step == 1) run_.started = std::chrono::steady_clock::now();
  detail::Schedule& schedule = run_.schedule;
  schedule.begin_step(step, key);
  if (schedule.wants_capture() || schedule.wants_meters() || tracer_.has_probes() ||
      !(is_spared || heap_watch_.is_idle_in(step + 1))) {
    guarded([&] {
      const bool has_new_piles = heap_watch_.end_step();
      tracer_.begin_step(step);
      run_.has_news |= std::exchange(tracer_.has_new_line, false);
      bool has_risen = false;
      if (schedule.wants_meters()) {
        const Meters meters = read_meters();
        has_risen = schedule.take_meters(meters);
        is_spared = is_spared && !run_.alarm.rings(step, meters);
      }
      if (is_spared) {
        run_.has_news |= std::has_single_bit(static_cast<std::uint64_t>(step)) || step == detail::fewest_steps;
      } else if ((has_risen || has_new_piles || schedule.wants_capture()) && step >= run_.retry_at) {
        capture(false, false, nb::tuple());
      }
      if (!is_spared && !is_closed_) heap_watch_.begin_step(step + 1);
    });
  }
  run_.input.reset();
  return true;
}

void Watcher::look(bool is_last, nb::handle frames) {
  const std::vector<Look>& looks = run_.recording.looks;
  if (!takes_its_turn() || is_closed_) return;
  if (is_last) reserve_.release();
  if (looks.empty()) return is_spared || !is_last ? void() : guarded([&] { find_roles(frames); });
  if (!is_last && looks.back().step == steps()) {
    if (looks.back().is_whole || !run_.schedule.wants_whole(looks.back(), host_.collector_is_on, true))
      return guarded([&] { look_at_the_heap(); });
    run_.recording.drop_last_look();
  }
  run_.recording.is_cut_short = is_preparing_ && tracer_.has_lost_count;
  guarded([&] { capture(true, is_last, frames); });
}

// The last capture stands, but the window may have piles that are new since it was last looked at.
void Watcher::look_at_the_heap() {
  const Pause pause(host_, std::chrono::seconds(1));
  if (!pause.holds()) return;
  heap_watch_.put_piles_into(run_.recording, run_.recording.looks.back(), true, nb::tuple());
  run_.verdict = judge(run_.recording, tolerance_);
}

// A script with no steps has no capture, but its peak still needs a walk.
void Watcher::find_roles(nb::handle frames) {
  const Pause pause(host_, std::chrono::seconds(1));
  if (!pause.holds()) return;
  Walk walk(host_, run_.capturer.graphs);
  walk.peak_watch = &peak_watch_;
  has_room_for([&] { walk.from_the_script(roots, frames); });
}

// It visits each of Python's pools, which takes a millisecond. Between captures, resident memory stands in for it.
std::int64_t Watcher::read_blocks() const {
  const std::int64_t spare = count_free_tuples();
  const auto blocks = nb::cast<std::int64_t>(nb::handle(PySys_GetObject("getallocatedblocks"))());
  return std::max<std::int64_t>(blocks - spare, 0) - run_.own_blocks;
}

Meters Watcher::read_meters() {
  Meters meters = detail::read_meters();
  meters.tensors = Py_REFCNT(host_.tensor_type.ptr());  // each holds a reference to its class
  if (meters.heap_used) *meters.heap_used -= run_.own_heap;
  if (meters.resident) *meters.resident -= run_.own_resident + peak_watch_.own_bytes() + heap_watch_.own_bytes();
  add_to(meters, run_.devices = read_devices(host_));
  return meters;
}

// Walks, has the judge look at the result, and starts to trace its suspects. Returns the work that the script's part
// took, or nothing if there was no memory for the walk.
std::optional<std::int64_t> Watcher::walk_into(Look& look, bool is_final, nb::handle frames) {
  detail::Recording& recording = run_.recording;
  std::unordered_set<PathKey> traced;
  for (const Rise& rise : run_.verdict.suspects) {
    for (HolderId id = rise.holder; id != no_holder && tracer_.needs(recording, rise);
         id = recording.holders[id].parent)
      traced.insert(run_.capturer.key_of(id));
  }

  Walk walk(host_, run_.capturer.graphs, std::move(traced));
  walk.peak_watch = &peak_watch_;
  if (!has_room_for([&] { walk.from_the_script(roots, frames); })) return {};
  for (PathId id = 0; id < walk.paths.size(); ++id) look.reached += walk.paths[id].tally;
  // Reading a graph makes objects for what it has saved, and those count on both sides.
  look.reached_tensors = walk.tensors - (Py_REFCNT(host_.tensor_type.ptr()) - look.meters.tensors.value_or(0));
  look.reached_blocks = walk.blocks;
  if (!look.is_last) {
    MemorySample sample = {walk.parts.live(), 0, look.reached.nodes, look.reached.objects, look.meters.heap_used};
    if (sample.foreign_bytes) *sample.foreign_bytes -= walk.parts.live() - look.reached.device_bytes;
    auto& points = run_.points;
    constexpr std::int64_t across_the_page = 32;
    if (points.size() > 1 && across_the_page * (points.back().step - points.end()[-2].step) < look.step)
      points.pop_back();
    points.push_back({look.step, sample, walk.parts});
    run_.balances = balances_of(run_.devices, walk, look.step);
  }
  const std::int64_t work = walk.work;

  look.is_whole = run_.schedule.wants_whole(look, host_.collector_is_on, is_final);
  if (look.is_whole && !has_room_for([&] { walk.from_the_rest(); })) return {};
  peak_watch_.walk_ends();
  for (PathId id = 0; id < walk.paths.size(); ++id) {
    const Tally& tally = walk.paths[id].tally;
    if (walk.paths[id].is_far) look.far_tensor_bytes += tally.tensor_bytes + tally.array_bytes - tally.device_bytes;
  }
  recording.add(look, run_.capturer.list(host_, walk, recording, look.step));

  tracer_.put_stores_into(recording);
  if (!has_room_for([&] { heap_watch_.put_piles_into(recording, look, is_final, frames); })) return {};
  run_.verdict = judge(recording, tolerance_);
  if (std::ranges::any_of(run_.verdict.charges,
                          [](const auto& each) { return each.diagnosis.finding.cause == Cause::lost_reference; }))
    heap_watch_.seek_lost_objects(recording);
  for (const Rise& rise : run_.verdict.suspects) {
    if (!look.is_last && (look.is_whole || !recording.holders[rise.holder].is_far) && tracer_.needs(recording, rise))
      tracer_.watch(recording, rise, run_.capturer.spots_on(walk, recording, rise.holder));
  }
  return work;
}

void Watcher::capture(bool is_final, bool is_last, nb::handle frames) {
  detail::Recording& recording = run_.recording;
  const auto began = std::chrono::steady_clock::now();
  run_.has_news = true;
  // A long backward needs more patience. A thread that never leaves native code must not stall the job at every step.
  const Pause pause(host_, std::chrono::seconds(1 << std::min<std::int64_t>(run_.missed, 3)));
  run_.missed = pause.holds() ? 0 : run_.missed + 1;
  run_.retry_at = steps() << std::min<std::int64_t>(run_.missed, 3);
  if (!pause.holds() || is_closed_) return;
  Look look = {.step = steps() + (is_last ? 1 : 0),
               .seconds = std::chrono::duration<double>(began - run_.started).count(),
               .is_training = !is_last && run_.clock.kind() >= Event::backward,
               .is_last = is_last,
               .input = run_.input.value_or(recording.looks.empty() ? 0 : recording.looks.back().input),
               .meters = read_meters()};
  look.meters.blocks = read_blocks();
  recording.shows_saved_tensors = host_.reads_saved_tensors;
  recording.collector_is_on = host_.collector_is_on;
  const std::optional<std::int64_t> work = walk_into(look, is_final, frames);
  if (!work && tolerance_.is_strict) throw std::bad_alloc();  // a check that could not look must not pass
  run_.has_no_room = !work;
  if (!work) return void(run_.retry_at = steps() + steps() / 4);
  detail::Schedule::Outcome outcome = {.work = *work, .is_rising_afar = run_.verdict.has_rising_cycles};
  if (!is_last && run_.verdict.judgement.verdict == GrowthVerdict::grows) {
    recording.limit = detail::nearest_limit();
    recording.device_limit = limit_of_fullest(run_.devices, host_);
    recording.most_descriptors = sysconf(_SC_OPEN_MAX);
  }

  for (const Rise& rise : run_.verdict.suspects) {
    const bool is_far = recording.holders[rise.holder].is_far;
    if (rise.state == Rise::State::let_go && !tracer_.needs(recording, rise)) continue;
    (is_far ? outcome.is_rising_afar : outcome.is_rising) = true;
    outcome.has_new_suspect |= run_.ever_suspect.insert(rise.holder).second && !is_far;
  }
  run_.schedule.captured(look, outcome);

  run_.started += std::chrono::steady_clock::now() - began;  // the forecast is of the job's own time
  // The first walk, and one of the whole process, fill caches for good. What the others leave is less than what other
  // threads may allocate meanwhile.
  if (!look.is_whole && recording.looks.size() > 1) return;
  const Meters after = read_meters();
  run_.own_heap += after.heap_used.value_or(0) - look.meters.heap_used.value_or(0);
  run_.own_resident += after.resident.value_or(0) - look.meters.resident.value_or(0);
  run_.own_blocks += read_blocks() - look.meters.blocks.value_or(0);
}

void Watcher::note_copy(const std::string& holder, nb::handle store, std::int64_t items, std::int64_t bytes) {
  std::vector<detail::Copy>& copies = run_.recording.copies;
  std::erase_if(copies, [&](const detail::Copy& each) { return each.holder == holder; });
  copies.push_back({holder, host_.store_of(store), items, bytes, steps()});
}

// Where no store was seen, the source may suggest one.
void Watcher::guess_stores() {
  detail::Recording& recording = run_.recording;
  tracer_.put_stores_into(recording);
  for (const Rise& rise : std::vector(run_.verdict.suspects)) {
    const std::vector<const detail::Holder*> way = way_to(recording, rise.holder);
    const auto named = std::find_if(way.rbegin(), way.rend(), [](const auto* each) { return each->edge < Edge::key; });
    const detail::Holder& holder = recording.holders[rise.holder];
    if (holder.store || holder.is_far || named == way.rend() || rise.state == Rise::State::rising ||
        !run_.searched.insert(rise.holder).second)
      continue;
    auto store = host_.store_of(host_.sources.attr("find_store")((*named)->name, (*named)->edge == Edge::attribute));
    recording.holders[rise.holder].store = std::move(store);
  }
}

std::vector<std::string> Watcher::unwatched() const {
  std::vector<std::string> parts, names;
  for (HolderId id = 0; id < run_.recording.holders.size(); ++id) {
    if (run_.recording.holders[id].capped_at > 0) names.push_back(short_name(run_.recording, id));
  }
  if (run_.capturer.graphs.capped_walks >= GraphMemory::most_capped_walks) names = {"every name"};
  if (!names.empty())
    parts.push_back(fmt::format("the graph behind {}, once it was too deep to walk safely", fmt::join(names, ", ")));
  if (!failure_.empty()) parts.push_back(text("all after step {}, where the watcher failed", steps()));
  if (run_.recording.is_cut_short)
    parts.push_back(text("the steps after {}, since the loop calls no module, loader or backward", steps()));
  if (!heap_watch_.is_available()) parts.emplace_back("small leaks in native code, since malloc cannot be hooked");
  if (run_.missed > 0) parts.emplace_back("the last steps, since another thread never left native code");
  if (run_.has_no_room) parts.emplace_back("the last steps, since there was no memory left to look at them");
  return parts;
}

detail::Account Watcher::account() {
  if (takes_its_turn()) {
    guarded([&] {
      guess_stores();
      if (!is_spared || peak_watch_.has_refusal()) peaks_ = peak_watch_.read(has_finished);
    });
  }
  run_.has_news = false;
  const bool is_judged = run_.verdict.suspects.empty() && !run_.recording.looks.empty() &&
                         run_.recording.looks.back().step >= steps() && run_.recording.copies.empty();
  detail::Account account = account_of(is_judged ? run_.verdict : judge(run_.recording, tolerance_), steps());
  // A loop that was neither followed to its end nor captured is left to the meters outside the process.
  if (is_preparing_ && tracer_.has_lost_count && run_.recording.looks.empty()) account = {};
  using Steps = detail::Account::Steps;
  account.kind = account.steps == 0                  ? Steps::none
                 : run_.clock.kind() == Event::task  ? Steps::of_tasks
                 : is_preparing_                     ? Steps::of_plain_loops
                 : run_.clock.kind() == Event::fetch ? Steps::of_a_worker
                                                     : Steps::of_a_model;
  for (detail::Account::Charge& each : account.charges) each.is_certain &= !is_preparing_;
  account.points = run_.points;
  account.peaks = peaks_;
  account.unwatched = unwatched();
  account.has_failed = !failure_.empty();
  if ((account.has_failed || run_.missed > 0 || run_.has_no_room) && account.charges.empty())
    account.judgement.verdict = GrowthVerdict::inconclusive;
  account.balance.devices = run_.balances;
  return account;
}

}  // namespace tally::python
