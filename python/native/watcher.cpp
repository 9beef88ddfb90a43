#include "watcher.h"

#include <unistd.h>

#include <algorithm>

#include "advice.h"
#include "frames.h"
#include "quiet.h"
#include "tally/analysis/balance/names.h"
#include "tally/engine/core/bytes.h"
#include "tally/engine/core/fail.h"

namespace tally::python {

using detail::Look, detail::Meters, detail::Rise, detail::text;

Watcher::Watcher(nb::object reader, nb::object sources, detail::Tolerance tolerance)
    : host_(std::move(reader), std::move(sources)),
      tolerance_(std::move(tolerance)),
      run_{detail::Schedule()},
      tracer_(host_, [this](const std::exception& error) { fail(error); }) {
  restart();
}

void Watcher::restart() {
  run_ = {detail::Schedule(tolerance_.is_strict)};
  run_.timeline.add({});
  tracer_.forget();
}

void Watcher::watch_plain_loops(nb::object after_round) {
  const Quiet quiet;
  is_preparing_ = true;
  tracer_.on_loop = [this, after_round = std::move(after_round)](std::uint64_t key) {
    if (tick(Event::loop, key)) after_round();
  };
  tracer_.update_tracing();
}

void Watcher::close() {
  is_closed_ = true;
  tracer_.stop();
  step_function = nb::none();
}

void Watcher::fail(const std::exception& error) {
  if (failure_.empty()) failure_ = error.what();
  close();
}

void Watcher::guarded(const std::function<void()>& work) {
  is_busy_ = true;
  try {
    host_.collector_is_on = PyGC_IsEnabled() != 0;
    const Quiet quiet;
    work();
  } catch (const nb::python_error& error) {
    is_busy_ = false;
    if (is_for_the_script(error)) throw;
    fail(error);
  } catch (const std::exception& error) {
    fail(error);
  }
  is_busy_ = false;
}

bool Watcher::event(Event kind) {
  if (is_closed_ || is_busy_ || Quiet::is_active()) return false;
  if (std::exchange(is_preparing_, false)) {
    const Quiet quiet;
    tracer_.stop();
    restart();
  }
  run_.recording.backwards += kind >= Event::backward;  // a step that marks itself may well have one
  return tick(kind, kind == Event::manual ? 1 : stack_key()) && (run_.has_news || is_closed_ || steps() >= last_step);
}

void Watcher::note_input(nb::handle arguments) {
  if (run_.input || !run_.schedule.may_capture_next() || is_closed_ || is_busy_ || Quiet::is_active()) return;
  for (const nb::handle each : arguments) {
    if (host_.is_tensor(each))
      return guarded([&] { run_.input = nb::cast<std::int64_t>(host_.reader.attr("size_of")(each)); });
  }
}

bool Watcher::tick(Event kind, std::uint64_t key) {
  if (is_closed_ || is_busy_ || !run_.clock.tick(kind, key)) return false;
  if (!tracer_.parent.is_valid()) tracer_.parent = nb::find(this);
  const std::int64_t step = ++run_.recording.steps;
  if (step == 1) run_.started = std::chrono::steady_clock::now();
  detail::Schedule& schedule = run_.schedule;
  schedule.begin_step(step, key);
  if (schedule.wants_capture() || schedule.wants_meters() || tracer_.has_probes()) {
    guarded([&] {
      tracer_.begin_step(step);
      if ((schedule.wants_meters() && schedule.take_meters(read_meters())) || schedule.wants_capture())
        capture(false, false, nb::tuple());
    });
  }
  run_.input.reset();
  run_.totals.add(run_.sample);
  if (run_.timeline.wants(step)) run_.timeline.add({step, run_.parts});
  return true;
}

void Watcher::look(bool is_last, nb::handle frames) {
  const std::vector<Look>& looks = run_.recording.looks;
  if (is_closed_ || is_busy_ || looks.empty()) return;
  if (!is_last && looks.back().step == steps()) {
    if (looks.back().is_whole || !run_.schedule.wants_whole(looks.back(), host_.collector_is_on, true)) return;
    run_.recording.drop_last_look();
  }
  run_.recording.is_cut_short = is_preparing_ && !tracer_.on_loop;
  guarded([&] { capture(true, is_last, frames); });
}

// It visits each of Python's pools, which takes a millisecond. Between captures, resident memory stands in for it.
std::int64_t Watcher::read_blocks() const {
  return nb::cast<std::int64_t>(nb::handle(PySys_GetObject("getallocatedblocks"))()) - run_.own_blocks;
}

Meters Watcher::read_meters() {
  Meters meters = detail::read_meters();
  meters.tensors = Py_REFCNT(host_.tensor_type.ptr());  // each holds a reference to its class
  if (meters.heap_used) *meters.heap_used -= run_.own_heap;
  if (meters.resident) *meters.resident -= run_.own_resident;
  if (const nb::object bytes = host_.reader.attr("cuda_bytes")(); !bytes.is_none())
    meters.device = nb::cast<std::int64_t>(bytes);
  return meters;
}

// Walks, has the judge look at the result, and starts to trace its suspects. Returns the work that the script's part
// took.
std::int64_t Watcher::walk_into(Look& look, bool is_final, nb::handle frames) {
  detail::Recording& recording = run_.recording;
  std::unordered_set<PathKey> traced;
  for (const Rise& rise : run_.verdict.suspects) {
    for (HolderId id = rise.holder; id != no_holder && tracer_.needs(recording, rise);
         id = recording.holders[id].parent)
      traced.insert(run_.capturer.key_of(id));
  }

  Walk walk(host_, run_.capturer.graphs, std::move(traced));
  walk.from_the_script(step_function, frames);
  for (PathId id = 0; id < walk.paths.size(); ++id) look.reached += walk.paths[id].tally;
  // Reading a graph makes objects for what it has saved, and those count on both sides.
  look.reached_tensors = walk.tensors - (Py_REFCNT(host_.tensor_type.ptr()) - look.meters.tensors.value_or(0));
  look.reached_blocks = walk.blocks;
  if (!look.is_last) {
    run_.parts = walk.parts;
    run_.bytes_by_device = walk.bytes_by_device;
  }
  run_.sample = {walk.parts.live(), 0, look.reached.nodes, look.reached.objects, look.meters.heap_used};
  if (run_.sample.foreign_bytes) *run_.sample.foreign_bytes -= walk.parts.live() - look.reached.device_bytes;
  const std::int64_t work = walk.work;

  look.is_whole = run_.schedule.wants_whole(look, host_.collector_is_on, is_final);
  if (look.is_whole) walk.from_the_rest();
  for (PathId id = 0; id < walk.paths.size(); ++id) {
    const Tally& tally = walk.paths[id].tally;
    if (walk.paths[id].is_far) look.far_tensor_bytes += tally.tensor_bytes + tally.array_bytes - tally.device_bytes;
  }
  recording.add(look, run_.capturer.list(host_, walk, recording, look.step));

  tracer_.put_stores_into(recording);
  run_.verdict = judge(recording, tolerance_);
  for (const Rise& rise : run_.verdict.suspects) {
    if (!look.is_last && (look.is_whole || !recording.holders[rise.holder].is_far) && tracer_.needs(recording, rise))
      tracer_.watch(recording, rise, run_.capturer.spots_on(walk, recording, rise.holder));
  }
  return work;
}

void Watcher::capture(bool is_final, bool is_last, nb::handle frames) {
  detail::Recording& recording = run_.recording;
  const auto began = std::chrono::steady_clock::now();
  Look look = {.step = steps() + (is_last ? 1 : 0),
               .seconds = std::chrono::duration<double>(began - run_.started).count(),
               .is_training = !is_last && run_.clock.kind() >= Event::backward,
               .is_last = is_last,
               .input = run_.input.value_or(recording.looks.empty() ? 0 : recording.looks.back().input),
               .meters = read_meters()};
  look.meters.blocks = read_blocks();
  recording.collector_is_on = host_.collector_is_on;
  detail::Schedule::Outcome outcome = {.work = walk_into(look, is_final, frames)};
  if (!is_last && run_.verdict.judgement.verdict == GrowthVerdict::grows) {
    recording.limit = detail::nearest_limit();
    recording.most_descriptors = sysconf(_SC_OPEN_MAX);
  }

  for (const Rise& rise : run_.verdict.suspects) {
    const bool is_far = recording.holders[rise.holder].is_far;
    if (rise.state == Rise::State::let_go && !tracer_.needs(recording, rise)) continue;
    (is_far ? outcome.is_rising_afar : outcome.is_rising) = true;
    outcome.has_new_suspect |= run_.ever_suspect.insert(rise.holder).second && !is_far;
  }
  run_.schedule.captured(look, outcome);
  run_.has_news =
      !is_last && (!told_.empty() || std::ranges::any_of(run_.verdict.charges, &detail::Verdict::Charge::is_certain));

  run_.started += std::chrono::steady_clock::now() - began;  // the forecast is of the job's own time
  // The first walk, and one of the whole process, fill caches for good. What the others leave is less than what other
  // threads may allocate meanwhile.
  if (!look.is_whole && recording.looks.size() > 1) return;
  const Meters after = read_meters();
  run_.own_heap += after.heap_used.value_or(0) - look.meters.heap_used.value_or(0);
  run_.own_resident += after.resident.value_or(0) - look.meters.resident.value_or(0);
  run_.own_blocks += read_blocks() - look.meters.blocks.value_or(0);
}

// Where no store was seen, the source may suggest one.
detail::Verdict Watcher::verdict_with_guesses() {
  detail::Recording& recording = run_.recording;
  tracer_.put_stores_into(recording);
  for (const Rise& rise : run_.verdict.suspects) {
    detail::Holder& holder = recording.holders[rise.holder];
    const std::vector<const detail::Holder*> way = way_to(recording, rise.holder);
    const auto named = std::find_if(way.rbegin(), way.rend(), [](const auto* each) { return each->edge < Edge::key; });
    if (holder.store || holder.is_far || named == way.rend() || rise.state == Rise::State::rising) continue;
    holder.store = host_.store_of(host_.sources.attr("find_store")((*named)->name, (*named)->edge == Edge::attribute));
  }
  return judge(recording, tolerance_);
}

GrowthReport Watcher::report() {
  const Quiet quiet;
  detail::Verdict verdict = verdict_with_guesses();
  if (!failure_.empty() && verdict.charges.empty()) verdict.judgement.verdict = GrowthVerdict::inconclusive;
  for (const auto& [device, bytes] : run_.bytes_by_device)
    verdict.judgement.notes.push_back(text("the script's tensors take {} on {}", format_bytes(bytes), device));
  return report_of(std::move(verdict), {.samples = std::make_shared<detail::Samples>(run_.totals),
                                        .breakdown = run_.parts,
                                        .timeline = std::make_shared<detail::Timeline>(run_.timeline)});
}

std::vector<std::string> Watcher::take_news() {
  const Quiet quiet;
  run_.has_news = false;
  const detail::Verdict verdict = verdict_with_guesses();
  std::vector<std::string> news;
  std::map<std::string, std::string> standing;
  for (const auto& [diagnosis, is_certain] : verdict.charges) {
    const Finding& finding = diagnosis.finding;
    const auto is_the_same = [&](const auto& told) { return told.second == finding.holder; };
    const std::string key = finding.lines.empty() ? finding.holder : detail::short_name(finding.lines[0]);
    const bool was_told = told_.contains(key) || std::ranges::any_of(told_, is_the_same);
    if (was_told || (is_certain && !is_closed_)) standing[key] = finding.holder;
    if (was_told || !is_certain || is_closed_) continue;
    const std::string whole =
        to_string(report_of(verdict, {.samples = std::make_shared<detail::Samples>(run_.totals)}));
    const auto& forecast = verdict.balance.forecast;
    news.push_back(text("so far it {}\n{}{}", whole.substr(0, whole.find('\n')),
                        forecast ? "  " + to_string(*forecast) + "\n" : "", to_string(with_advice(diagnosis))));
  }
  for (const auto& [key, holder] : told_) {
    const auto is_the_same = [&name = holder](const auto& each) { return each.second == name; };
    if (!standing.contains(key) && std::ranges::none_of(standing, is_the_same))
      news.push_back(text("withdrawn: {}. That has stopped growing or been let go, so it is no leak", holder));
  }
  told_ = std::move(standing);
  return news;
}

std::vector<std::string> Watcher::names_past_the_cap() const {
  if (run_.capturer.graphs.capped_walks >= GraphMemory::most_capped_walks) return {"every name"};
  std::vector<std::string> names;
  for (HolderId id = 0; id < run_.recording.holders.size(); ++id) {
    if (run_.recording.holders[id].capped_at > 0) names.push_back(short_name(run_.recording, id));
  }
  return names;
}

}  // namespace tally::python
