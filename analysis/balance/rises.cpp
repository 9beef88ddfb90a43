#include "tally/analysis/balance/rises.h"

#include <algorithm>
#include <cmath>

#include "tally/analysis/growth/floor.h"
#include "tally/analysis/growth/judge.h"

namespace tally::detail {
namespace {

struct Sample {
  std::int64_t step, value;
};
using Values = std::vector<Sample>;  // each differs from the one before

// Where the floor rose: each is lower than all that come later.
Values floor_of(const Values& values) {
  Values levels;
  for (Sample each : values) {
    while (!levels.empty() && levels.back().value >= each.value) {
      each.step = levels.back().step;
      levels.pop_back();
    }
    levels.push_back(each);
  }
  return levels;
}

// As its tensors show it, since a storage that they share is counted under one path today and another tomorrow.
std::int64_t mean_size(const Tally& tally) {
  return (tally.bytes() - tally.out_of_view - bytes_of_a_tensor * tally.tensors - bytes_of_a_node * tally.nodes) /
         std::max<std::int64_t>(tally.count, 1);
}

class RiseFinder {
 public:
  explicit RiseFinder(const Recording& recording) : recording_(recording) {
    for (const Look& look : recording.looks) {
      near_.push_back(&look);
      if (look.is_whole) far_.push_back(&look);
    }
  }

  void visit(HolderId id, bool is_in_a_pile);
  std::vector<Rise> found;

 private:
  using Looks = std::vector<const Look*>;
  const Looks& looks_of(const Holder& holder) const { return holder.is_far ? far_ : near_; }
  Values values_of(HolderId id, Rise::Of of, std::int64_t& now) const;
  std::optional<Rise> rise_of(HolderId id, Rise::Of of) const;
  void measure(Rise& rise, const Values& levels) const;
  bool follows_the_input(const Rise& rise) const;
  std::int64_t taken_over(HolderId id, const Rise& rise) const;
  bool only_changed_hands(const Rise& rise) const;

  const Recording& recording_;
  Looks near_, far_;
};

// Up to the last step that can speak for the path, which goes in `now`.
Values RiseFinder::values_of(HolderId id, Rise::Of of, std::int64_t& now) const {
  const Holder& holder = recording_.holders[id];
  Values values;
  for (const auto& [step, tally] : holder.points) {
    const std::int64_t value = of == Rise::Of::items   ? tally.count + tally.items
                               : of == Rise::Of::nodes ? tally.nodes
                                                       : mean_size(tally);
    if (!values.empty() && values.back().value == value) continue;
    // A pile whose graphs are all new was let go between the two captures, however high it stands now.
    if (!values.empty() && of != Rise::Of::bytes) {
      const Tally all = recording_.all_under(id, step);
      const bool is_mostly_graphs =
          of == Rise::Of::nodes || 2 * std::min(all.tensors, all.histories) > std::max(value, fewest_rises);
      if (all.renewed > 0 && all.renewed == all.histories && is_mostly_graphs) values.push_back({step, 0});
    }
    values.push_back({step, value});
  }
  const Looks& looks = looks_of(holder);
  const auto end_before = [&](std::int64_t step) {
    const auto next = std::ranges::lower_bound(looks, step, {}, &Look::step);
    now = next == looks.begin() ? 0 : (*std::prev(next))->step;
    std::erase_if(values, [&](const Sample& each) { return each.step > now; });
  };
  const auto rises_after = [&](std::int64_t step) {
    const auto is_rise = [&](const Sample& a, const Sample& b) { return b.step > step && b.value > a.value; };
    return std::ranges::adjacent_find(values, is_rise) != values.end();
  };
  now = looks.back()->step;
  if (of == Rise::Of::nodes && holder.capped_at > 0) end_before(holder.capped_at);
  // The end of the script mends no leak.
  if (looks.back()->is_last && now == looks.back()->step && values.size() > 1 && values.back().step == now &&
      (values.back().value < values.end()[-2].value || values.end()[-2].step == now))
    end_before(now);
  // Neither does a test phase mend one of training.
  const auto trained = std::find_if(near_.rbegin(), near_.rend(), [](const Look* look) { return look->is_training; });
  if (trained != near_.rend() && (*trained)->step < now) {
    const std::int64_t after = (*std::ranges::upper_bound(looks, (*trained)->step, {}, &Look::step))->step;
    if (!rises_after(after)) end_before(rises_after((*trained)->step) ? after + 1 : after);
  }
  return values;
}

std::optional<Rise> RiseFinder::rise_of(HolderId id, Rise::Of of) const {
  const Holder& holder = recording_.holders[id];
  std::int64_t now = 0;
  Values values = values_of(id, of, now);
  Floor floor;
  Floor::Release pile;
  std::size_t released = 0;
  for (std::size_t i = 0; i < values.size(); ++i) {
    // By a good part of it, since a full buffer varies a little with what is in it.
    const Floor::Release release = floor.add(values[i].step, values[i].value);
    if (release.rises >= fewest_rises && 3 * release.amount >= values[i].value && release.amount > pile.amount) {
      pile = release;
      released = i;
    }
  }

  const std::int64_t warmup = std::min(recording_.warmup(), default_warmup(now));
  Trend trend = floor.count_trend(now, warmup);
  // If it rose at every capture, the gaps were only those between captures, and one without a rise means that it is
  // full.
  const Looks& looks = looks_of(holder);
  const auto first = std::ranges::lower_bound(looks, floor.first_rise(), {}, &Look::step),
             last = std::ranges::lower_bound(looks, floor.last_rise(), {}, &Look::step);
  constexpr std::int64_t strikes_missed = 12;  // unless it is so rare that each rise brought on a capture
  const bool never_rested = floor.rises() > 0 && last - first + 1 == floor.rises();
  // A history is no allocation. If it rose twice, and over more steps than that, the captures may have merged strikes.
  const auto steps_before = [](auto look) { return (*look)->step - (*std::prev(look))->step; };
  if (of == Rise::Of::nodes && values.size() == 3 && floor.rises() == 2 && !never_rested &&
      steps_before(first) + steps_before(last) >= fewest_rises)
    trend = floor.byte_trend(now, warmup);
  const bool is_full = never_rested && now - floor.last_rise() > fewest_rises &&
                       now - floor.last_rise() > std::max(strikes_missed * (floor.last_rise() - floor.first_rise()) /
                                                              std::max<std::int64_t>(trend.gain, 1),
                                                          steps_before(last));

  // Where captures are this rare, a second rise would come too late.
  const bool are_rare = holder.is_far || (floor.rises() > 0 && (*last)->step > 2 * (*std::prev(last))->step);

  // Its next strike is awaited, so that the line is seen.
  const bool is_a_late_history = of == Rise::Of::nodes && values.size() == 2 && floor.first_rise() > warmup;

  Rise rise = {.holder = id, .of = of};
  // Captures miss the bottom of a cycle by more or less, which can look like a small rise.
  if (trend.grows && !is_full && trend.gain > pile.amount) {
    rise.state = Rise::State::grows;
    rise.since = never_rested && floor.first_rise() <= warmup ? floor.first_rise() : trend.since;
    // What has risen since its first capture may have begun at any time before that.
    rise.began_late = trend.began_late && rise.since > std::max(warmup, looks[1]->step);
  } else if (pile.amount > 0) {
    rise.state = Rise::State::let_go;
    rise.since = values[released].step - pile.steps;
    rise.began_late = true;
    values.resize(released);
  } else if (floor.rises() >= (are_rare || is_a_late_history ? 1 : 2) && !is_full &&
             now - floor.last_rise() <= std::max(2 * (floor.last_rise() - floor.first_rise()),
                                                 is_a_late_history ? floor.last_rise() / 4 : 0)) {
    rise.since = floor.first_rise();
  } else {
    return {};
  }
  measure(rise, floor_of(values));
  return rise;
}

void RiseFinder::measure(Rise& rise, const Values& levels) const {
  const auto first = std::max(
      std::min(std::ranges::lower_bound(levels, rise.since, {}, &Sample::step), levels.end() - 2), levels.begin() + 1);
  const Sample base = *std::prev(first), top = levels.back();
  const Looks& looks = looks_of(recording_.holders[rise.holder]);
  const std::int64_t before = (*std::prev(std::ranges::lower_bound(looks, first->step, {}, &Look::step)))->step;
  const Holder& holder = recording_.holders[rise.holder];
  const auto at = [&](std::int64_t step) {
    return rise.of == Rise::Of::bytes ? holder.at(step) : recording_.all_under(rise.holder, step);
  };
  const Tally low = base.value == 0 ? Tally() : at(before), high = at(top.step),
              middle = at(first[(levels.end() - first - 1) / 2].step);
  rise.step = top.step;
  rise.rises = levels.end() - first;
  rise.multiplies = rise.of == Rise::Of::items && holder.at(top.step).count - holder.at(before).count >=
                                                      std::max<std::int64_t>(rise.rises, base.value == 0 ? 2 : 1);
  rise.units = top.value - base.value;
  // The first rise may have been coming for any time, so the rate is measured from it.
  const Sample from = rise.rises > 1 ? *first : Sample{before, base.value};
  const auto span = static_cast<double>(top.step - from.step);
  const auto later = static_cast<double>(high.bytes() - at(from.step).bytes()),
             all = static_cast<double>(high.bytes() - low.bytes());
  rise.period = span / static_cast<double>(top.value - from.value);
  rise.pace = later > 0 && all >= later ? later / all / span : 1 / rise.period / static_cast<double>(rise.units);
  // What came before the first capture is reckoned at the same rate.
  const double whole =
      1 + (before == looks.front()->step && base.value > 0 ? rise.pace * static_cast<double>(before) : 0);
  for (const auto field : tally_fields) {
    if (low.*field >= middle.*field || (rise.rises > 1 && middle.*field >= high.*field)) continue;
    rise.gained.*field = high.*field - low.*field;
    rise.held.*field =
        std::min<std::int64_t>(high.*field, std::llround(static_cast<double>(rise.gained.*field) * whole));
  }
}

// A longer batch makes everything that is computed from it larger by the same factor, or by its square for attention.
bool RiseFinder::follows_the_input(const Rise& rise) const {
  const Holder& holder = recording_.holders[rise.holder];
  constexpr double lag = 1.5, tolerance = 0.1;  // it may be the batch before, or have a fixed part
  const auto sizes_at = [&](std::int64_t step) {
    return std::pair(static_cast<double>(mean_size(holder.at(step))),
                     static_cast<double>((*std::ranges::lower_bound(near_, step, {}, &Look::step))->input));
  };
  const auto [first, first_input] = sizes_at(rise.since);
  // A buffer of batches has their mean length of late, which cannot have risen by more than their whole range.
  if (holder.at(rise.step).count >= fewest_rises && first > 0) {
    std::int64_t least = INT64_MAX, most = 0;
    for (const Look* look : near_) {
      if (look->input > 0) least = std::min(least, look->input);
      most = std::max(most, look->input);
    }
    return sizes_at(rise.step).first / first <= static_cast<double>(most) / static_cast<double>(least);
  }
  const auto follows = [&, own_was = first, input_was = first_input](const Holder::Point& point) {
    if (point.step <= rise.since || point.step > rise.step) return true;
    const double own = sizes_at(point.step).first / own_was, input = sizes_at(point.step).second / input_was;
    return own <= std::max(input, 1 + lag * (input - 1)) * (1 + tolerance) ||
           std::abs(own / (input * input) - 1) <= tolerance;
  };
  return first > 0 && first_input > 0 && sizes_at(rise.step).second > first_input &&
         std::ranges::all_of(holder.points, follows);
}

// The bytes under a path that it has only taken over, as in `done.append(todo.pop())`: another path to the same type
// has lost as many, bit by bit.
std::int64_t RiseFinder::taken_over(HolderId id, const Rise& rise) const {
  const Holder& own = recording_.holders[id];
  const auto change = [&](const Holder& holder, std::int64_t step) {
    return holder.at(step).bytes() - holder.at(rise.since).bytes();
  };
  const std::int64_t middle = (*std::ranges::lower_bound(near_, (rise.since + rise.step) / 2, {}, &Look::step))->step,
                     gain = change(own, rise.step);
  const auto is_the_giver = [&](const Holder& other) {
    const auto matches = [&](std::int64_t step) {
      const std::int64_t objects =
          own.at(step).count - own.at(rise.since).count + other.at(step).count - other.at(rise.since).count;
      return 10 * std::abs(objects) < own.at(rise.step).count + 10 &&
             10 * std::abs(change(own, step) + change(other, step)) < gain;
    };
    return other.points.size() > fewest_rises && other.type == own.type && matches(middle) && matches(rise.step);
  };
  std::int64_t bytes = gain > 0 && std::ranges::any_of(recording_.holders, is_the_giver) ? gain : 0;
  for (const HolderId child : own.children) bytes += taken_over(child, rise);
  return bytes;
}

bool RiseFinder::only_changed_hands(const Rise& rise) const {
  const auto all = [&](std::int64_t step) { return recording_.all_under(rise.holder, step).bytes(); };
  return rise.of == Rise::Of::items && 10 * taken_over(rise.holder, rise) > 9 * (all(rise.step) - all(rise.since)) &&
         rise.gained.nodes == 0;
}

void RiseFinder::visit(HolderId id, bool is_in_a_pile) {
  const Holder& holder = recording_.holders[id];
  const auto take = [&](Rise::Of of) {
    const std::optional<Rise> rise = holder.points.size() > 1 ? rise_of(id, of) : std::nullopt;
    if (!rise || (is_in_a_pile && rise->state != Rise::State::grows)) return false;
    if (rise->state != Rise::State::let_go && only_changed_hands(*rise)) return true;
    // A graph that is made anew, as an episode's is, keeps nothing of the last.
    if (of == Rise::Of::bytes &&
        (rise->gained.nodes > 0 ||
         (holder.at(rise->step).tensors + holder.at(rise->step).arrays > 0 && follows_the_input(*rise))))
      return false;
    found.push_back(*rise);
    is_in_a_pile = true;
    return rise->state == Rise::State::grows;
  };
  if (take(Rise::Of::items) || (holder.is_carrier && take(Rise::Of::nodes))) return;
  if (!is_in_a_pile && !holder.is_carrier) take(Rise::Of::bytes);
  for (const HolderId child : holder.children) visit(child, is_in_a_pile);
}

}  // namespace

std::vector<Rise> find_rises(const Recording& recording) {
  RiseFinder finder(recording);
  for (HolderId id = 0; id < recording.holders.size(); ++id) {
    if (recording.holders[id].parent == no_holder) finder.visit(id, false);
  }
  // A value that swells as fast as another, and is smaller, is what that one was a step ago. One fix frees both.
  std::vector<Rise> rises;
  const auto size = [&](const Rise& rise) { return rise.of == Rise::Of::bytes ? rise.held.bytes() : 0; };
  std::ranges::stable_sort(finder.found, std::greater(), size);
  for (const Rise& rise : finder.found) {
    const auto newer = std::ranges::find_if(rises, [&](const Rise& other) {
      const auto now = [&](const Rise& each) { return recording.holders[each.holder].at(rise.step).bytes(); };
      constexpr double tolerance = 0.02;
      return size(rise) > 0 && other.of == rise.of && other.state == rise.state && now(other) > now(rise) &&
             std::abs(other.bytes_a_step() / rise.bytes_a_step() - 1) < tolerance;
    });
    if (newer == rises.end()) {
      rises.push_back(rise);
    } else {
      newer->gained += rise.gained;
      newer->held += rise.held;
    }
  }
  return rises;
}

std::vector<HolderId> heaviest_below(const Recording& recording, const Rise& rise) {
  const auto gain = [&](HolderId id) {
    return recording.all_under(id, rise.step).bytes() - recording.all_under(id, rise.since).bytes();
  };
  std::vector<HolderId> chain;
  for (HolderId id = rise.holder; !recording.holders[id].children.empty(); chain.push_back(id)) {
    const HolderId next = std::ranges::max(recording.holders[id].children, {}, gain);
    if (3 * gain(next) <= gain(id)) break;
    id = next;
  }
  return chain;
}

}  // namespace tally::detail
