#include "tally/analysis/balance/verdict.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "tally/analysis/balance/diagnosis.h"
#include "tally/analysis/balance/known_caches.h"
#include "tally/analysis/balance/names.h"
#include "tally/analysis/balance/remainder.h"
#include "tally/analysis/report/wording.h"
#include "tally/engine/core/bytes.h"
#include "tally/engine/core/fail.h"

namespace tally::detail {
namespace {

constexpr std::int64_t size_of_a_log = 1024;  // an item, and a step: a dictionary of ten numbers takes less
constexpr std::int64_t worth_a_note = 1 << 20;

class ScriptJudge {
 public:
  ScriptJudge(const Recording& recording, const Tolerance& tolerance) : recording_(recording), tolerance_(tolerance) {}
  Verdict run() &&;

 private:
  bool is_a_log(const Rise& rise) const;
  bool is_harmless(const Rise& rise);
  bool is_ignored(const std::string& name, HolderId id = no_holder);
  bool ramps(const Rise& rise) const;
  bool is_certain(const Rise& rise) const;
  void consider(const Rise& rise);
  void add_collected_cycles(std::vector<Remainder>& rest);
  void apply_allowance(std::vector<Remainder>& rest);
  void charge(const Rise& rise);
  void charge(const Remainder& rest);
  void charge(const Copy& copy);
  void judge_captures();
  void add(Verdict::Charge charge);
  void count_growth(std::int64_t since, bool began_late, double on_host, double in_all);
  void note(const Rise& rise, const std::string& words);

  const Recording& recording_;
  const Tolerance& tolerance_;
  std::vector<Rise> guilty_;
  std::set<std::string> unused_patterns_ = {tolerance_.ignored.begin(), tolerance_.ignored.end()};
  Verdict verdict_;
  double found_a_step_ = 0;  // on the host
  double on_device_a_step_ = 0;
  bool ramps_ = false;
};

// Plain data in small amounts, such as a list of losses. A tensor's own object does not count.
bool ScriptJudge::is_a_log(const Rise& rise) const {
  const double most_tensor_bytes = tolerance_.is_strict ? 64 : 100;  // a step: 100 MB in a million steps
  const Tally& gained = rise.gained;
  const bool is_far = recording_.holders[rise.holder].is_far;
  if (keeps_graphs(rise) || keeps_hooks(recording_, rise) || gained.shared > 0) return false;
  if (has_no_owner(recording_, rise) ? gained.tensors > 0 : gained.functions > 0 && !is_far) return false;
  const std::int64_t bytes = gained.bytes() - gained.tensors * bytes_of_a_tensor,
                     data = gained.tensor_bytes + gained.array_bytes;
  // A job's list of each epoch's losses is a log, though each of its items is long. A test is held to the letter.
  const bool has_large_items =
      rise.of == Rise::Of::items &&
      (data > size_of_a_log * std::max<std::int64_t>(gained.tensors + gained.arrays, 1) ||
       (!is_far && bytes > size_of_a_log * (tolerance_.is_strict ? rise.units : std::max(gained.objects, rise.units))));
  return !has_large_items && rise.a_step(bytes) < size_of_a_log && rise.a_step(gained.tensor_bytes) < most_tensor_bytes;
}

void ScriptJudge::note(const Rise& rise, const std::string& words) {
  std::vector<std::string>& notes = verdict_.judgement.notes;
  const std::string line = short_name(recording_, rise.holder) + " " + words;
  if (rise.state != Rise::State::rising && std::ranges::count(notes, line) == 0) notes.push_back(line);
}

bool ScriptJudge::is_ignored(const std::string& name, HolderId id) {
  return std::ranges::any_of(tolerance_.ignored, [&](const std::string& pattern) {
    const bool is_meant = matches(pattern, name) || is_named_by(recording_, id, pattern);
    if (is_meant) unused_patterns_.erase(pattern);
    return is_meant;
  });
}

bool ScriptJudge::is_harmless(const Rise& rise) {
  const Holder& holder = recording_.holders[rise.holder];
  const std::string rate = rate_in_words(rise.bytes_a_step());
  const bool is_large = rise.held.bytes() >= worth_a_note;
  // With the collector on, cycles come and go. With it off, even those with no tensor in them stay.
  if (holder.edge == Edge::cycle) return recording_.collector_is_on;
  // Nothing can add to a list that only a running `for` holds. A longer one is the next loop's.
  const std::vector<const Holder*> way = way_to(recording_, rise.holder);
  if (way[0]->edge == Edge::unexplained && way[0]->at(rise.step).count < fewest_rises &&
      std::ranges::count(way, "list_iterator", &Holder::type) > 0)
    return true;
  // Garbage may hide its references in C++. The meters speak for such objects, unless they hold tensors.
  if (has_no_owner(recording_, rise) && rise.gained.tensors + rise.gained.nodes == 0) return true;
  if (is_a_log(rise) && rise.metered_bytes() == 0 && !(rise.gained.files > 0 && descriptors_a_step(recording_) > 0)) {
    if (!holder.is_far && rise.state == Rise::State::grows && (is_large || tolerance_.is_strict)) {
      const std::string tensors = format_bytes(rise.a_step(rise.gained.tensor_bytes));
      note(rise, text("gains {}{}, with no graph: a log, most likely", rate,
                      rise.gained.tensors > 0 ? text(", of which {} is tensors' data", tensors) : ""));
    }
    return true;
  }
  if (keeps_graphs(rise) || keeps_hooks(recording_, rise)) return false;
  if (rise.state == Rise::State::let_go) {
    if (is_large || tolerance_.is_strict)
      note(rise, text("fills to about {}, and is then let go: no leak", format_bytes(rise.held.bytes())));
    return true;
  }
  if (holder.is_bounded) return note(rise, text("is still filling, by {}, but is a deque with a maxlen", rate)), true;
  const KnownCache* cache = tolerance_.is_strict && !holder.is_far ? nullptr : known_cache_of(recording_, rise.holder);
  if (cache && (is_large || rise.gained.tensor_bytes > 0) &&
      std::ranges::none_of(verdict_.judgement.notes, [&](const auto& each) { return each.ends_with(cache->bound); }))
    note(rise, text("gains {}. It is {}, which {}", rate, cache->what, cache->bound));
  return cache != nullptr;
}

// Truncated backpropagation piles up graphs too, but a backward then uses them.
bool ScriptJudge::ramps(const Rise& rise) const {
  constexpr std::int64_t shortest = 6;  // steps: a few batches may be summed, as their gradients are
  const auto was_used = [&](const auto& self, HolderId id) -> bool {
    const Holder& holder = recording_.holders[id];
    return holder.was_used || std::ranges::any_of(holder.children, [&](HolderId child) { return self(self, child); });
  };
  return rise.steps() >= shortest && !was_used(was_used, rise.holder);
}

void ScriptJudge::consider(const Rise& rise) {
  if (is_harmless(rise) || (rise.state == Rise::State::let_go && !(keeps_graphs(rise) && ramps(rise)))) return;
  if (!tolerance_.ignored.empty() && is_ignored(diagnosis_of(recording_, rise, false).finding.holder, rise.holder))
    return note(rise, text("gains {}, and is ignored", rate_in_words(rise.bytes_a_step())));
  verdict_.suspects.push_back(rise);
  if (rise.state != Rise::State::rising) guilty_.push_back(rise);
}

// The collector frees these in the end, but it counts objects and not bytes. Its timing decides what a capture meets,
// so they are judged by their highest pile, once they have been met anew twice. What they own in native code, as a
// figure does, shows only on the meters.
void ScriptJudge::add_collected_cycles(std::vector<Remainder>& rest) {
  const auto is_native = [](const Remainder& each) { return each.is_on_host && each.fix == Fix::search_own_heap; };
  const bool has_native = std::ranges::any_of(rest, is_native);
  for (HolderId id = 0; id < recording_.holders.size() && recording_.collector_is_on; ++id) {
    const Holder& holder = recording_.holders[id];
    if (holder.edge != Edge::cycle || holder.points.empty()) continue;
    const auto has_some = [](const Holder::Point& point) { return point.tally.count > 0; };
    const Holder::Point& top =
        *std::ranges::max_element(holder.points, {}, [](const auto& at) { return at.tally.count; });
    const Tally held = recording_.all_under(id, top.step);
    const bool matters = held.tensor_bytes + held.array_bytes >= size_of_a_log * top.tally.count ||
                         held.bytes() >= (has_native ? worth_a_note : material_bytes);
    verdict_.has_rising_cycles |= !matters && held.bytes() >= worth_a_note && top.step == recording_.looks.back().step;
    if (!matters || std::ranges::count_if(holder.points, has_some) < 2) continue;
    const Rise rise = {.holder = id, .state = Rise::State::let_go, .step = top.step, .gained = held, .held = held};
    if (top.tally.count < fewest_rises || is_ignored(diagnosis_of(recording_, rise, false).finding.holder, id))
      continue;
    verdict_.suspects.push_back(rise);
    guilty_.push_back(rise);
    if (held.bytes() >= worth_a_note) std::erase_if(rest, is_native);
  }
}

// It covers plain data, and only if all of that fits.
void ScriptJudge::apply_allowance(std::vector<Remainder>& rest) {
  const auto plain_rate = [&](const Rise& rise) -> std::optional<double> {
    if (keeps_graphs(rise) || keeps_hooks(recording_, rise) || has_no_owner(recording_, rise) || rise.gained.shared > 0)
      return {};
    return rise.gained.tensor_bytes > 0 ? rise.a_step(rise.gained.tensor_bytes) + rise.payload_a_step
                                        : rise.bytes_a_step();
  };
  const auto is_plain = [](const Remainder& each) {
    return each.fix == Fix::search_own_heap || each.fix == Fix::free_in_function || each.fix == Fix::trim_heap ||
           !each.is_on_host;
  };
  double sum = 0;
  for (const Rise& rise : guilty_) sum += plain_rate(rise).value_or(0);
  const double allowed = tolerance_.allowed_bytes_per_step;
  if (allowed <= 0 || std::floor(sum) > allowed) return;
  const auto words = [&](double rate) {
    return text("grows by {}, within the {} allowed", rate_in_words(rate), format_bytes(allowed));
  };
  std::erase_if(guilty_, [&](const Rise& rise) {
    const std::optional<double> rate = plain_rate(rise);
    if (rate) note(rise, words(*rate));
    return rate.has_value();
  });
  std::erase_if(rest, [&](const Remainder& each) {
    if (!is_plain(each) || (sum += each.bytes_a_step) > allowed) return false;
    verdict_.judgement.notes.push_back("memory with no Python holder " + words(each.bytes_a_step));
    return true;
  });
}

// A first episode, a first validation or a buffer that is filling looks like a leak for a while. A graph that has
// outlived several backwards does not, and what is large cannot wait.
bool ScriptJudge::is_certain(const Rise& rise) const {
  constexpr std::int64_t several = 8, long_enough = several * several, large = 256 << 20;
  const std::int64_t steps = recording_.steps - rise.since;
  const auto& store = recording_.holders[rise.holder].store;
  if (steps < long_enough && (!store || store->is_a_guess)) return false;
  if (rise.state == Rise::State::let_go || rise.held.bytes() + rise.metered_bytes() >= large) return true;
  if (!recording_.looks.back().is_training) return steps >= long_enough * long_enough;
  return std::min(steps, recording_.backwards) >= (keeps_graphs(rise) ? several : long_enough);
}

void ScriptJudge::count_growth(std::int64_t since, bool began_late, double on_host, double in_all) {
  Judgement& judgement = verdict_.judgement;
  const std::int64_t start = began_late ? since : 1;
  if (judgement.since == 0 || start < judgement.since) judgement.since = start;
  judgement.began_late = judgement.since > recording_.warmup();
  found_a_step_ += on_host;
  verdict_.balance.bytes_a_step += in_all;
}

// One line is one finding.
void ScriptJudge::add(Verdict::Charge charge) {
  Finding& finding = charge.diagnosis.finding;
  const auto same = std::ranges::find_if(verdict_.charges, [&](const Verdict::Charge& other) {
    return is_the_same_leak(other.diagnosis.finding, finding);
  });
  if (same == verdict_.charges.end()) return verdict_.charges.push_back(std::move(charge));
  if (finding.cause < same->diagnosis.finding.cause) std::swap(charge.diagnosis, same->diagnosis);
  Finding& whole = same->diagnosis.finding;
  if (const std::size_t second = whole.holder.find(", and "); second == std::string::npos) {
    if (finding.holder != whole.holder) whole.holder += ", and " + finding.holder;
  } else {
    whole.holder.replace(second, std::string::npos, ", and others");
  }
  whole.tensor_bytes += finding.tensor_bytes;
  whole.device_bytes += finding.device_bytes;
  whole.host_bytes += finding.host_bytes;
  whole.objects += finding.objects;
  same->is_certain |= charge.is_certain;
}

void ScriptJudge::charge(const Rise& rise) {
  Diagnosis diagnosis = diagnosis_of(recording_, rise, is_a_log(rise));
  GrowthRates& rates = verdict_.judgement.rates;
  if (rise.state == Rise::State::let_go) {
    ramps_ = true;
    if (diagnosis.finding.cause != Cause::cycle) diagnosis.finding.ramp = {rise.held.nodes, rise.steps() + 1};
    verdict_.judgement.ramp = added(verdict_.judgement.ramp, diagnosis.finding.ramp);
  } else {
    count_growth(rise.since, rise.began_late, rise.bytes_a_step() - rise.a_step(rise.gained.device_bytes),
                 rise.bytes_a_step());
    on_device_a_step_ += rise.a_step(rise.gained.on_device());
    const double data = rise.a_step(rise.gained.tensor_bytes + rise.gained.array_bytes);
    rates.tensor_bytes += data;
    rates.graph_nodes += rise.a_step(rise.gained.nodes);
    rates.objects += rise.a_step(rise.gained.objects);
    if (rates.foreign_bytes && (diagnosis.finding.cause == Cause::kept_objects || rise.metered_bytes() > 0))
      *rates.foreign_bytes += rise.bytes_a_step() - data;
  }
  add({std::move(diagnosis), is_certain(rise)});
}

void ScriptJudge::charge(const Remainder& rest) {
  count_growth(rest.since, rest.since > recording_.warmup() + 1, rest.is_on_host ? rest.bytes_a_step : 0,
               rest.bytes_a_step);
  GrowthRates& rates = verdict_.judgement.rates;
  rates.foreign_bytes = rates.foreign_bytes.value_or(0) + rest.bytes_a_step;
  Diagnosis diagnosis =
      rest.pile ? diagnosis_of(*rest.pile, recording_.steps)
                : Diagnosis{{.cause = rest.cause, .host_bytes = rest.bytes, .step = recording_.steps}, rest.fix};
  Finding& finding = diagnosis.finding;
  finding.holder = rest.holder;
  if (!rest.is_on_host) on_device_a_step_ += rest.bytes_a_step;
  if (!rest.is_on_host) finding.tensor_bytes = finding.device_bytes = std::exchange(finding.host_bytes, 0);
  add({std::move(diagnosis), rest.bytes >= 32 * material_bytes});
}

void ScriptJudge::charge(const Copy& copy) {
  const double rate = static_cast<double>(copy.bytes) / static_cast<double>(copy.step);
  if (copy.bytes < material_bytes || rate <= tolerance_.allowed_bytes_per_step || is_ignored(copy.holder)) return;
  count_growth(1, false, 0, rate);  // no forecast, since it ends once all is copied
  const Store store = copy.store.value_or(Store());
  add({{{.cause = Cause::copy_on_access,
         .lines = store.lines,
         .path = {text("{} items, which were made before the fork", copy.items)},
         .host_bytes = copy.bytes,
         .step = copy.step,
         .holder = copy.holder,
         .library_line = store.library_line,
         .line_is_a_guess = store.is_a_guess},
        Fix::pack_items},
       true});
}

// How many steps lie between two rises of the largest leak.
std::int64_t period_of(const std::vector<Rise>& guilty) {
  const auto largest = std::ranges::max_element(guilty, {}, &Rise::bytes_a_step);
  if (largest == guilty.end() || largest->of != Rise::Of::items || largest->state != Rise::State::grows) return 1;
  return std::max<std::int64_t>(std::llround(largest->period), 1);
}

std::optional<Forecast> forecast_of(const Recording& recording, double on_host, double on_device) {
  const auto look =
      std::find_if(recording.looks.rbegin(), recording.looks.rend(), [](auto& each) { return !each.is_last; });
  std::optional<Forecast> soonest;
  const auto consider = [&](const std::string& limit, std::int64_t room, double rate) {
    const double steps = std::max(static_cast<double>(room) / rate, 0.0);
    const Forecast forecast = {limit, look->step + std::llround(steps),
                               steps * look->seconds / static_cast<double>(std::max<std::int64_t>(look->step - 1, 1))};
    if (!soonest || forecast.step < soonest->step) soonest = forecast;
  };
  if (look == recording.looks.rend()) return {};
  for (const auto& [limit, rate] :
       {std::pair(recording.limit, on_host), std::pair(recording.device_limit, on_device)}) {
    if (limit && rate >= 1) consider(text("{} {}", limit->name, format_bytes(limit->bytes)), limit->room, rate);
  }
  if (const double rate = descriptors_a_step(recording); rate > 0 && recording.most_descriptors > 0)
    consider(text("its limit of {} open descriptors", recording.most_descriptors),
             recording.most_descriptors - look->meters.descriptors.value_or(0), rate);
  return soonest;
}

void ScriptJudge::judge_captures() {
  if (recording_.looks.back().meters.heap_used) verdict_.judgement.rates.foreign_bytes = 0;
  std::vector<Rise> rises = find_rises(recording_);
  const NativeLeaks native =
      find_native_leaks(recording_, rises, batches_grow_in(recording_), verdict_.judgement.notes);
  std::vector<Remainder> rest = settle_meters(recording_, rises, native);
  for (const Rise& rise : rises) consider(rise);
  add_collected_cycles(rest);
  std::erase_if(rest, [&](const Remainder& each) { return is_ignored(each.holder); });
  apply_allowance(rest);

  // What a kept graph has saved, and its hooks, are held by C++ too.
  const auto is_lost = [&](const Rise& rise) {
    return diagnosis_of(recording_, rise, false).finding.cause == Cause::lost_reference;
  };
  const auto is_a_kept_graph = [&](const Rise& rise) {
    return rise.state == Rise::State::grows && keeps_graphs(rise) && !is_lost(rise);
  };
  if (const auto graph = std::ranges::find_if(guilty_, is_a_kept_graph); graph != guilty_.end()) {
    for (const Rise& rise : guilty_) graph->payload_a_step += is_lost(rise) ? rise.bytes_a_step() : 0;
  }
  if (std::ranges::any_of(rises, is_a_kept_graph)) std::erase_if(guilty_, is_lost);
  for (const Rise& rise : guilty_) charge(rise);
  for (const Remainder& each : rest) charge(each);

  for (const std::string& pattern : verdict_.charges.empty() ? std::set<std::string>() : unused_patterns_)
    verdict_.judgement.notes.push_back(text("nothing that grows is called {}, which was to be ignored", pattern));

  if (const double cache = device_cache_a_step(recording_); cache > 0) {
    verdict_.judgement.notes.push_back(text(
        "the device's reserved memory rises by {} beyond what is allocated: cache or fragmentation, no leak. If it "
        "runs out, start the job with PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True",
        rate_in_words(cache)));
  }

  Balance& balance = verdict_.balance;
  balance.every = rest.empty() ? period_of(guilty_) : 1;
  balance.resident = resident_of(recording_, rises, guilty_, rest, native.cached_a_step);
  if (!verdict_.charges.empty()) balance.forecast = forecast_of(recording_, found_a_step_, on_device_a_step_);
}

Verdict ScriptJudge::run() && {
  if (!recording_.looks.empty()) judge_captures();
  for (const Copy& copy : recording_.copies) charge(copy);

  // If the loop may have gone on uncounted, only level meters can vouch for the rest of it.
  const auto resident = [&](std::size_t back) {
    return recording_.looks.end()[-static_cast<int>(back)].meters.resident.value_or(0);
  };
  const bool rose_unjudged =
      recording_.is_cut_short && recording_.looks.size() > 1 && resident(1) - resident(2) >= material_bytes;
  // Captures that began late need as many steps as any.
  const bool began_too_late =
      !verdict_.suspects.empty() && recording_.steps - recording_.looks.front().step + 1 < fewest_steps;
  verdict_.judgement.verdict = verdict_from(verdict_.judgement.since > 0, ramps_,
                                            recording_.steps >= fewest_steps && !rose_unjudged && !began_too_late);
  return std::move(verdict_);
}

}  // namespace

Verdict judge(const Recording& recording, const Tolerance& tolerance) {
  return ScriptJudge(recording, tolerance).run();
}

}  // namespace tally::detail
