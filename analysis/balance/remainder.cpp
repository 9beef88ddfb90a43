#include "tally/analysis/balance/remainder.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "tally/analysis/balance/diagnosis.h"
#include "tally/analysis/growth/floor.h"
#include "tally/analysis/report/wording.h"
#include "tally/engine/core/fail.h"

namespace tally::detail {
namespace {

using Gauge = std::function<Meters::Reading(const Look&)>;

// How a meter's floor has risen since the warm-up.
struct Climb {
  double rate = 0;        // a step, of late; 0 unless it is still rising
  std::int64_t gain = 0;  // without its largest rise, which may be one allocation
  std::int64_t since = 0;
  bool is_steady = false;   // about the same in each step
  bool has_fallen = false;  // by much of its gain, so that captures may have missed its troughs
};

std::int64_t on_host(const Tally& tally) { return tally.bytes() - tally.device_bytes; }

using Meter = Meters::Reading Meters::*;
using Explained = std::int64_t (*)(const Look&);

Gauge less(Meter meter, Explained explained) {
  return [=](const Look& look) {
    return look.meters.*meter ? *(look.meters.*meter) - explained(look) : Meters::Reading();
  };
}
Gauge plain(Meter meter) {
  return [=](const Look& look) { return look.meters.*meter; };
}

// The last look has lost the script's local variables, and has gained whatever followed the loop.
std::span<const Look> in_the_loop(const Recording& recording) {
  const std::span<const Look> looks = recording.looks;
  return looks.first(looks.size() - (!looks.empty() && looks.back().is_last ? 1 : 0));
}

bool are_steady(std::vector<double> slopes) {
  constexpr std::size_t considered = 20;
  constexpr double tolerance = 0.25, steady_share = 0.7;
  if (slopes.size() < considered / 2) return false;
  slopes.erase(slopes.begin(), slopes.end() - std::min(std::ssize(slopes), std::ptrdiff_t{considered}));
  std::ranges::sort(slopes);
  const double median = slopes[slopes.size() / 2];
  const auto near =
      std::ranges::count_if(slopes, [&](double each) { return std::abs(each - median) < tolerance * median; });
  return static_cast<double>(near) >= steady_share * static_cast<double>(slopes.size());
}

Climb climb_of(const Recording& recording, const Gauge& gauge) {
  std::span<const Look> looks = in_the_loop(recording);
  while (!looks.empty() && !gauge(looks.front())) looks = looks.subspan(1);  // a device may be started late
  Floor floor;
  std::vector<std::int64_t> lows;
  std::vector<double> slopes;
  for (std::size_t i = 0; i < looks.size(); ++i) {
    const Meters::Reading value = gauge(looks[i]);
    if (!value) return {};
    floor.add(looks[i].step, *value);
    if (i > 0)
      slopes.push_back(static_cast<double>(*value - lows.back()) /
                       static_cast<double>(looks[i].step - looks[i - 1].step));
    lows.push_back(*value);
  }
  if (looks.empty()) return {};
  const std::int64_t now = looks.back().step;
  const Trend trend = floor.count_trend(now, recording.warmup());
  if (!trend.grows) return {};
  std::int64_t fall = 0;
  for (std::size_t i = lows.size() - 1; i > 0; --i) {
    if (looks[i - 1].step >= recording.warmup()) fall = std::max(fall, lows[i - 1] - lows[i]);
    lows[i - 1] = std::min(lows[i - 1], lows[i]);
  }

  const auto index_at = [&](std::int64_t step) {
    return std::max<std::ptrdiff_t>(std::ranges::upper_bound(looks, step, {}, &Look::step) - looks.begin() - 1, 0);
  };
  const std::ptrdiff_t start = index_at(std::max(recording.warmup(), trend.since - 1)), end = std::ssize(lows) - 1;
  // The last readings may be peaks, which only later ones would show. So beyond the earlier pace, they count for less
  // by twice the deepest fall.
  constexpr std::ptrdiff_t unconfirmed = 3;
  if (const std::ptrdiff_t sure = end - unconfirmed; sure - start >= 2 * unconfirmed) {
    for (std::ptrdiff_t i = sure + 1; i <= end; ++i) {
      const std::int64_t paced = lows[sure] + (lows[sure] - lows[start]) * (looks[i].step - looks[sure].step) /
                                                  (looks[sure].step - looks[start].step);
      lows[i] = std::clamp(paced, lows[i] - 2 * fall, lows[i]);
    }
  }
  std::ptrdiff_t largest = end;
  for (std::ptrdiff_t i = start + 1; i < end; ++i) {
    if (lows[i] - lows[i - 1] > lows[largest] - lows[largest - 1]) largest = i;
  }
  // Where captures are far apart, the largest rise is mostly the steps between them.
  const auto slope_from = [&](std::ptrdiff_t from) {
    const bool has_it = from < largest;
    const std::int64_t steps = now - looks[from].step - (has_it ? looks[largest].step - looks[largest - 1].step : 0);
    return static_cast<double>(lows[end] - lows[from] - (has_it ? lows[largest] - lows[largest - 1] : 0)) /
           static_cast<double>(std::max<std::int64_t>(steps, 1));
  };
  // A cache levels off. A leak gains at least half as fast in the last third of its time as in all of it.
  const std::int64_t span = now - looks[start].step;
  const double overall = slope_from(start),
               late = slope_from(std::min(index_at(now - span / 3), std::max(end - 2, start)));
  if (2 * late < overall) return {};
  return {std::max(overall, slope_from(index_at(now - span / 2))),
          static_cast<std::int64_t>(overall * static_cast<double>(span)), looks[start].step + 1, are_steady(slopes),
          2 * fall > lows[end] - lows[start]};
}

// The meter itself must rise too: variables that let go of memory which the allocator keeps leave nothing unexplained.
Climb climb_beyond(const Recording& recording, Meter meter, Explained explained) {
  const Climb all = climb_of(recording, plain(meter)), rest = climb_of(recording, less(meter, explained));
  return all.rate > 0 && 2 * all.rate >= rest.rate ? rest : Climb();
}

// Whether most of a meter's rise came between captures at which this path rose too.
bool moves_with(const Recording& recording, const Rise& rise, const Gauge& gauge) {
  const Holder& holder = recording.holders[rise.holder];
  std::int64_t balance = 0;
  const Look* before = nullptr;
  for (const Look& look : in_the_loop(recording)) {
    if (look.step < recording.warmup() || (holder.is_far && !look.is_whole)) continue;
    const auto units = [&](const Look& at) { return holder.at(at.step).count + holder.at(at.step).items; };
    const bool rose = before && (rise.of != Rise::Of::items || units(look) > units(*before));
    if (before) balance += (gauge(look).value_or(0) - gauge(*before).value_or(0)) * (rose ? 1 : -2);
    before = &look;
  }
  return balance > 0;
}

bool hides_memory(const Recording& recording, const Rise& rise, HolderId id) {
  const Holder& holder = recording.holders[id];
  return holder.capped_at > 0 || (holder.is_opaque && holder.at(rise.step).count > holder.at(rise.since).count) ||
         std::ranges::any_of(holder.children, [&](HolderId child) { return hides_memory(recording, rise, child); });
}

template <class Test>
Rise* largest_that(std::vector<Rise>& rises, const Test& test) {
  Rise* best = nullptr;
  for (Rise& rise : rises) {
    if (rise.state == Rise::State::grows && test(rise) && (!best || rise.bytes_a_step() > best->bytes_a_step()))
      best = &rise;
  }
  return best;
}

// A history that soon became too deep to walk has too short a series, so the meters are all that speaks of it.
Rise* too_deep_to_walk(const Recording& recording, std::vector<Rise>& rises, const Climb& climb) {
  const auto holder =
      std::ranges::find_if(recording.holders, [](const Holder& each) { return each.capped_at > 0 && each.is_carrier; });
  if (holder == recording.holders.end()) return nullptr;
  return &rises.emplace_back(Rise{.holder = static_cast<HolderId>(holder - recording.holders.begin()),
                                  .of = Rise::Of::nodes,
                                  .state = Rise::State::grows,
                                  .since = climb.since,
                                  .step = in_the_loop(recording).back().step});
}

}  // namespace

double descriptors_a_step(const Recording& recording) {
  constexpr std::int64_t fewest = 8;  // a job opens a few logs and pipes as it goes
  const Climb climb = climb_of(recording, plain(&Meters::descriptors));
  return climb.gain >= fewest ? climb.rate : 0;
}

double device_cache_a_step(const Recording& recording) {
  const Climb cache = climb_beyond(recording, &Meters::device_reserved,
                                   [](const Look& look) { return look.meters.device.value_or(0); });
  return cache.gain >= material_bytes && cache.rate > climb_of(recording, plain(&Meters::device)).rate ? cache.rate : 0;
}

bool batches_grow_in(const Recording& recording) {
  return climb_of(recording, [](const Look& look) { return look.input; }).gain > 0;
}

std::vector<Remainder> settle_meters(const Recording& recording, std::vector<Rise>& rises, const NativeLeaks& native) {
  constexpr double least_steady = 4096;  // bytes a step: PyTorch's own caches drift by less
  constexpr double least_blocks = 32;    // a step, of 32 bytes or more: fewer are within a log's size
  if (in_the_loop(recording).empty()) return {};
  const double named = rate_of(native.certain) + native.cached_a_step;
  double held = named, estimated = named, far = named, far_on_device = 0, far_objects = 0, on_device = 0;
  for (const Rise& rise : rises) {
    const bool is_unowned_data = has_no_owner(recording, rise) && recording.holders[rise.holder].edge != Edge::cycle &&
                                 rise.gained.tensors + rise.gained.nodes == 0;
    if (rise.state != Rise::State::grows || is_unowned_data) continue;
    const double is_far = recording.holders[rise.holder].is_far ? 1 : 0;
    held += rise.a_step(on_host(rise.gained));
    estimated += rise.a_step(3 * rise.gained.host_bytes + on_host(rise.gained)) / 4;  // tensors' sizes are nearly exact
    on_device += rise.a_step(rise.gained.on_device());
    far += is_far * rise.a_step(on_host(rise.gained));
    far_on_device += is_far * rise.a_step(rise.gained.on_device());
    far_objects += is_far * rise.a_step(rise.gained.objects);
  }
  // The sizes of objects are estimates, so only a rest of half as much again is a second leak.
  const auto rest_of = [](Climb climb, double unseen, double explained) {
    const double rate = climb.rate - unseen;
    if (2 * rate <= explained || rate <= 0) return Climb();
    return Climb{rate, static_cast<std::int64_t>(static_cast<double>(climb.gain) * rate / climb.rate), climb.since,
                 climb.is_steady, climb.has_fallen};
  };
  // Longer batches take more workspace too, and longer episodes more than their nodes' guessed size.
  const bool batches_grow = batches_grow_in(recording);
  const bool graphs_grow = climb_of(recording, [](const Look& look) { return look.reached.nodes; }).gain > 0;
  const auto is_a_leak = [&](const Climb& climb) {
    return climb.gain >= material_bytes ||
           (climb.is_steady && !climb.has_fallen && climb.rate >= least_steady && !batches_grow && !graphs_grow);
  };
  const auto reached = [](const Look& look) { return on_host(look.reached); };
  const Gauge heap_gauge = less(&Meters::heap_used, reached), resident_gauge = less(&Meters::resident, reached);
  const Climb whole_heap = climb_beyond(recording, &Meters::heap_used, reached);
  // A node's size is a guess from below, and its hooks may keep more. The heap corrects that, up to a point.
  Rise* graphs = largest_that(rises, [](const Rise& rise) { return rise.gained.nodes > 0; });
  if (const double more = whole_heap.rate - far; graphs && more > 0 &&
                                                 (whole_heap.gain < material_bytes || !recording.shows_saved_tensors ||
                                                  more < 2 * graphs->a_step(graphs->gained.nodes * bytes_of_a_node)))
    far += graphs->payload_a_step = more;
  const Climb heap = rest_of(whole_heap, far, estimated),
              resident = rest_of(climb_beyond(recording, &Meters::resident, reached), far, held / 4),
              holes = climb_of(recording, plain(&Meters::heap_free)),
              blocks =
                  rest_of(climb_beyond(recording, &Meters::blocks, [](const Look&look) { return look.reached_blocks; }),
                          far_objects, held / least_blocks),
              device = rest_of(
                  climb_beyond(recording, &Meters::device, [](const Look&look) { return look.reached.on_device(); }),
                  far_on_device, on_device / 4);

  std::vector<Remainder> rest;
  const auto leave = [&](Cause cause, Fix fix, const std::string& what, const Climb& climb) {
    const auto steps = static_cast<double>(recording.steps - (climb.since > recording.warmup() + 1 ? climb.since : 0));
    rest.push_back({cause, fix, "no Python holder: " + what, climb.rate, climb.since,
                    static_cast<std::int64_t>(climb.rate * steps)});
  };
  const auto name = [&](const NativePile& pile) {
    const Diagnosis diagnosis = diagnosis_of(pile, recording.steps);
    const std::string code = pile.native_stack.empty() ? "C or C++ code" : to_string(pile.native_stack[0]);
    rest.push_back({diagnosis.finding.cause, pile.is_objects ? diagnosis.fix : Fix::free_in_function,
                    "no Python holder: " + code, pile.rate, pile.since, pile.bytes, true, pile});
  };
  // A line is named for a meter's rise only if it has a fair part of it.
  const auto leave_or_name = [&](Fix fix, const std::string& what, const Climb& climb) {
    constexpr double fair_part = 0.25;
    double left = climb.rate;
    for (const NativePile& pile : native.possible) {
      if (pile.rate < fair_part * climb.rate) break;
      name(pile);
      left -= pile.rate;
    }
    if (2 * left > climb.rate) leave(Cause::foreign, fix, what, {left, 0, climb.since});
  };
  std::ranges::for_each(native.certain, name);
  // Holes also grow in a few large steps while malloc settles, so those must be many.
  const bool has_holes = resident.gain >= (holes.is_steady ? 1 : 8) * material_bytes &&
                         2 * holes.rate > resident.rate - heap.rate && 2 * heap.rate < resident.rate;
  // New shapes fill a cache, and leave holes and pages of code that no block accounts for.
  const bool shapes_vary = batches_grow || 8 * native.shapes_a_step > resident.rate;
  if (has_holes) {
    Rise* pins = largest_that(rises, [](const Rise& rise) {
      return rise.gained.tensors + rise.gained.tensor_bytes + rise.gained.array_bytes > 0;
    });
    if (pins) pins->holes_a_step = resident.rate - heap.rate;
    if (!pins && !shapes_vary) leave(Cause::fragmentation, Fix::trim_heap, "malloc's free memory rises", resident);
  }
  // Resident memory also has what malloc does not see: Python's own arenas, and mapped memory. But it rises too as
  // the pages of an array are first written, and those are no more than the arrays.
  const Tally& last = in_the_loop(recording).back().reached;
  const auto held_or_free = [](const Look& look) { return on_host(look.reached) + look.meters.heap_free.value_or(0); };
  const Climb in_use = rest_of(climb_beyond(recording, &Meters::resident, held_or_free), far, 0);
  // So may a device's memory, where it shares the host's.
  const bool by_resident = resident.rate > 2 * (on_device + device.rate) && !has_holes &&
                           std::min(resident.gain, in_use.gain) >=
                               material_bytes + last.tensor_bytes + last.array_bytes - last.device_bytes &&
                           2 * resident.rate > held && !shapes_vary &&
                           (!is_a_leak(heap) || resident.rate > 2 * heap.rate);
  if (by_resident || is_a_leak(heap)) {
    const Climb& climb = by_resident ? resident : heap;
    Rise* owner = largest_that(rises, [&](const Rise& rise) {
      return !has_no_owner(recording, rise) && hides_memory(recording, rise, rise.holder) &&
             (rise.of == Rise::Of::nodes || moves_with(recording, rise, by_resident ? resident_gauge : heap_gauge));
    });
    if (!owner) owner = too_deep_to_walk(recording, rises, climb);
    if (owner) owner->payload_a_step += climb.rate;
    if (owner && owner->of == Rise::Of::nodes) owner->step = in_the_loop(recording).back().step;
    if (!owner)
      leave_or_name(Fix::search_own_heap, by_resident ? "resident memory rises" : "the process heap rises", climb);
  } else if (blocks.rate >= least_blocks && blocks.is_steady &&
             std::ranges::none_of(native.certain, &NativePile::is_objects)) {
    leave_or_name(Fix::own_reference,
                  text("{:.0f} of Python's own blocks are lost in each step, reckoned at 32 B each", blocks.rate),
                  {blocks.rate * least_blocks, 0, blocks.since});
  }
  if (is_a_leak(device)) {
    leave(Cause::foreign, Fix::search_device, "memory_allocated() rises", device);
    rest.back().is_on_host = false;
  }
  const auto has_files = [](const Rise& rise) { return rise.gained.shared + rise.gained.files > 0; };
  if (descriptors_a_step(recording) > 0 && !largest_that(rises, has_files)) {
    const Climb open = climb_of(recording, plain(&Meters::descriptors));
    leave(Cause::foreign, Fix::close_files, text("{:.3g} more descriptors are open after each step", open.rate),
          {.since = open.since});
  }
  return rest;
}

std::optional<Resident> resident_of(const Recording& recording, std::span<const Rise> all, std::span<const Rise> guilty,
                                    std::span<const Remainder> rest, double cached_a_step) {
  const std::span<const Look> looks = in_the_loop(recording);
  if (looks.empty() || !looks.back().meters.resident) return {};
  const Look &end = looks.back(),
             &start = *std::ranges::lower_bound(looks, std::min(recording.warmup(), end.step), {}, &Look::step);
  Resident resident = {.bytes = *end.meters.resident + end.meters.mapped_files.value_or(0),
                       .peak_bytes = recording.looks.back().meters.peak_resident,
                       .step = end.step,
                       .since = start.step};
  // Pages that were never touched, or that malloc has given back, are counted by malloc and not by the kernel.
  std::int64_t left = std::max<std::int64_t>(*end.meters.resident, 0);
  const auto take = [&](std::int64_t bytes) {
    bytes = std::clamp<std::int64_t>(bytes, 0, left);
    left -= bytes;
    return bytes;
  };
  const auto add = [&](const char* kind, std::int64_t bytes) { resident.parts.emplace_back(kind, take(bytes)); };
  const auto whole = std::find_if(looks.rbegin(), looks.rend(), [](const Look& look) { return look.is_whole; });
  const std::int64_t tensors = end.reached.tensor_bytes + end.reached.array_bytes - end.reached.device_bytes +
                               (whole == looks.rend() ? 0 : whole->far_tensor_bytes);
  add("tensors and arrays", tensors);
  if (end.meters.heap_used) add("rest of the heap", *end.meters.heap_used - tensors);
  if (end.meters.heap_free) add("free but not returned", *end.meters.heap_free);
  add("Python's objects and other", left);
  if (end.meters.mapped_files) resident.parts.emplace_back("code and files", *end.meters.mapped_files);

  // What these have gained in the same steps: all of it, or what a walk over the script's variables does not see.
  const auto gain_of = [&](std::span<const Rise> rises, bool only_unseen) {
    double sum = 0;
    for (const Rise& rise : rises) {
      const bool is_left_out = only_unseen && !recording.holders[rise.holder].is_far;
      const double rate =
          rise.payload_a_step + rise.holes_a_step + (is_left_out ? 0 : rise.a_step(on_host(rise.gained)));
      if (rise.state == Rise::State::let_go && !only_unseen && recording.holders[rise.holder].edge == Edge::cycle)
        sum += static_cast<double>(on_host(rise.held));
      if (rise.state == Rise::State::grows)
        sum += rate * static_cast<double>(end.step - std::max(start.step, rise.step - rise.steps()));
    }
    return static_cast<std::int64_t>(sum);
  };
  resident.rise = *end.meters.resident - start.meters.resident.value_or(0);
  left = std::max<std::int64_t>(resident.rise, 0);
  resident.found = take(gain_of(guilty, false));
  resident.harmless = take(on_host(end.reached) - on_host(start.reached) + gain_of(all, true) - resident.found);
  const auto steps = static_cast<double>(end.step - start.step);
  for (const Remainder& each : rest)
    resident.found += take(each.pile ? std::min(each.bytes, static_cast<std::int64_t>(each.bytes_a_step * steps)) : 0);
  resident.harmless += take(static_cast<std::int64_t>(cached_a_step * steps));
  resident.freed = take(end.meters.heap_free.value_or(0) - start.meters.heap_free.value_or(0));
  resident.unexplained = left;
  return resident;
}

}  // namespace tally::detail
