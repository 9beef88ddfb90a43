// Finding the steps in a trace, which does not mark them, and the lines that grow from one to the next.
#include <algorithm>
#include <map>
#include <numeric>

#include "tally/analysis/growth/sample.h"
#include "tally/analysis/snapshot/analysis.h"
#include "tally/analysis/snapshot/windows.h"

namespace tally::detail::snapshots {
namespace {

using Series = std::vector<std::int64_t>;

constexpr std::int64_t most_samples = 240;  // so that the work is not lines times steps
constexpr std::int64_t young_steps = 2;     // what these made may be about to be freed

// A step is marked by the rarest allocation that repeats evenly over most of the trace, and on to near its end.
class StepFinder {
 public:
  // The inner loop `opened` is taken for many calls.
  StepFinder(const std::vector<Event>& events, const Sites& sites, std::uint32_t opened = 0)
      : events_(std::ssize(events)) {
    const auto has_line = [&](const Event& event) { return !sites.lines(event.stack).empty(); };
    lines_known_ = std::ranges::any_of(events, has_line);
    std::int64_t call_began = 0;
    std::uint32_t loop = 0;
    for (std::int64_t now = 0; now < events_; ++now) {
      const Event& event = events[now];
      if (event.is_free()) frees_.push_back(now);
      if (event.action != Action::alloc) continue;
      last_allocation_ = now;
      if (loop == 0 || loop == opened || loop != sites.inner_loop(event.stack)) call_began = now;
      loop = sites.inner_loop(event.stack);
      if (2 * (now - call_began) > events_ && sites.in_one_line_model(event.stack)) long_call_ = loop;
      if (lines_known_ && !has_line(event)) continue;
      for (Series* times : {&by_stack_[{event.stack, 0}], &by_size_[{event.stack, event.size}]}) {
        if (times->empty() || times->back() < call_began) times->push_back(now);
      }
    }
  }

  // The inner loop of a model's call that covers most of the trace, or 0.
  std::uint32_t long_call() const { return long_call_; }

  // The likeliest first. What repeats only a few times may be a line that logs now and then.
  std::vector<Series> candidates() const {
    std::vector<Series> found;
    if (Series few = rarest(false); !few.empty()) found.push_back(std::move(few));
    if (found.empty() || std::ssize(found[0]) >= detail::fewest_steps) return found;
    if (Series many = rarest(true); !many.empty()) found.insert(found.begin(), std::move(many));
    return found;
  }

 private:
  using Repeats = std::map<std::pair<std::uint32_t, std::size_t>, Series>;  // by stack, and size or 0

  Series rarest(bool only_steady) const {
    const Repeats& repeats = lines_known_ ? by_stack_ : by_size_;
    std::int64_t widest = 0;
    for (const auto& [key, times] : repeats) widest = std::max(widest, even_span(times));
    if (2 * widest <= events_) return {};
    Series best;
    std::uint32_t stack = 0;
    for (const auto& [key, times] : repeats) {
      const bool rarer = best.empty() || std::pair(times.size(), times[0]) < std::pair(best.size(), best[0]);
      if (rarer && 5 * even_span(times) >= 4 * widest && (!only_steady || is_steady(times)))
        std::tie(best, stack) = std::tie(times, key.first);
    }
    if (!lines_known_ || best.empty()) return best;

    // That stack may allocate the same few sizes in every step, and a workspace once.
    const auto sizes = std::pair(by_size_.lower_bound({stack, 0}), by_size_.lower_bound({stack + 1, 0}));
    std::size_t common = 0;
    for (auto size = sizes.first; size != sizes.second; ++size) {
      if (size->second.size() > 1) common = std::gcd(common, size->second.size());
    }
    for (auto size = sizes.first; size != sizes.second; ++size) {
      if (size->second.size() == common && 5 * even_span(size->second) >= 4 * widest) return size->second;
    }
    return best;
  }

  // Many, and at nearly equal gaps. A layer's are closer, since the rest of each step lies between their bursts.
  static bool is_steady(const Series& times) {
    const std::int64_t gaps = std::ssize(times) - 1, span = times.back() - times.front();
    std::int64_t short_gaps = 0;
    for (std::int64_t i = 0; i < gaps; ++i) short_gaps += 4 * gaps * (times[i + 1] - times[i]) < 3 * span;
    return gaps + 1 >= detail::fewest_steps && 4 * short_gaps <= gaps;
  }

  // The events that the repeats span, or 0 if they are not steps.
  std::int64_t even_span(const Series& times) const {
    const std::int64_t count = std::ssize(times);
    if (count < Growth::fewest_steps) return 0;
    const std::int64_t span = times.back() - times.front(), mean_gap = span / (count - 1);
    for (std::int64_t i = 1; i < count; ++i) {  // a layer's come in bursts, one for each of a few long steps
      if (times[i] - times[i - 1] > std::max(3 * mean_gap, span / 10)) return 0;
    }
    // A loop that is followed by much else is set-up, and one that frees nothing is if anything follows it.
    const bool frees =
        std::ranges::lower_bound(frees_, times.front()) != std::ranges::lower_bound(frees_, times.back());
    return last_allocation_ - times.back() > std::max(2 * mean_gap, frees ? span / 2 : 0) ? 0 : span + mean_gap;
  }

  std::int64_t events_, last_allocation_ = 0;
  std::uint32_t long_call_ = 0;
  bool lines_known_;
  Series frees_;
  Repeats by_stack_, by_size_;
};

// The bytes that are live as each sampled step begins.
template <class Select>
Series live_bytes(const std::vector<const Lifetime*>& lifetimes, const Series& samples, const Select& select) {
  Series series(samples.size() + 1);
  const auto after = [&](std::int64_t event) { return std::ranges::upper_bound(samples, event) - samples.begin(); };
  for (const Lifetime* lifetime : lifetimes) {
    if (!select(*lifetime)) continue;
    series[after(lifetime->allocated_at)] += lifetime->bytes;
    series[after(lifetime->freed_at)] -= lifetime->bytes;
  }
  series.pop_back();
  std::partial_sum(series.begin(), series.end(), series.begin());
  return series;
}

// Each of a model's like layers has weights of its own, so it has no more of them than this.
std::size_t most_blocks_alike(std::span<const Lifetime> lifetimes, std::int64_t event) {
  std::map<std::int64_t, std::size_t> by_size;
  std::size_t most = 0;
  for (const Lifetime& lifetime : lifetimes) {
    if (lifetime.allocated_at < event && lifetime.freed_at > event) most = std::max(most, ++by_size[lifetime.bytes]);
  }
  return most;
}

Growth growth_over(Series starts, const DeviceHistory& device, std::span<const Lifetime> lifetimes,
                   const Sites& sites) {
  Growth growth = {std::move(starts)};
  const std::int64_t steps = std::ssize(growth.steps), stride = steps / most_samples + 1;
  Series samples;
  for (std::int64_t step = (steps + 5) / 6; step < steps; step += stride) samples.push_back(growth.steps[step]);

  // Running out of memory ends the loop, and the exception may free all that it had kept.
  std::int64_t end = growth.steps.back();
  while (end < std::ssize(device.events) && device.events[end].action != Action::oom) ++end;
  const auto survives = [&](const Lifetime& lifetime) {
    return lifetime.allocated_at < end && lifetime.freed_at >= end;
  };
  const auto any = [](const Lifetime& /*lifetime*/) { return true; };

  std::map<std::uint32_t, std::vector<const Lifetime*>> by_line;
  std::vector<const Lifetime*> older;
  for (const Lifetime& lifetime : lifetimes) {
    (lifetime.allocated_at == Lifetime::before_trace ? older : by_line[sites.line_of(lifetime.stack)])
        .push_back(&lifetime);
  }
  double total_rise = 0;
  for (const auto& [line, own] : by_line) {
    LineTotal total;
    for (const Lifetime* lifetime : own) {
      if (survives(*lifetime)) total = {lifetime->stack, total.bytes + lifetime->bytes, total.blocks + 1};
    }
    if (total.blocks == 0) continue;
    const Series kept = live_bytes(own, samples, survives), all = live_bytes(own, samples, any);
    double rise = floor_rise(std::span(kept).first(kept.size() - (young_steps - 1)));
    // One block that is replaced by an ever larger one, as by torch.cat. Over few steps that could be chance.
    if (rise == 0 && steps >= detail::fewest_steps && total.bytes >= all.back()) rise = floor_rise(all);
    total_rise += rise;
    total.bytes_per_step = rise / static_cast<double>(stride);
    if (rise > 0) growth.lines.push_back(total);
  }

  // A full buffer of fixed length gains new blocks as fast as it drops ones that are older than the trace.
  Series dropped = live_bytes(older, samples, any);
  for (std::int64_t& bytes : dropped) bytes = -bytes;
  if (floor_rise(dropped) >= 0.9 * total_rise) growth.lines.clear();
  std::stable_sort(growth.lines.begin(), growth.lines.end(),
                   [](const LineTotal& a, const LineTotal& b) { return a.bytes_per_step > b.bytes_per_step; });
  return growth;
}

}  // namespace

Growth growth_of(const DeviceHistory& device, std::span<const Lifetime> lifetimes, const Sites& sites) {
  const StepFinder finder(device.events, sites);
  std::vector<Series> candidates = finder.candidates();
  if (candidates.empty() && finder.long_call()) {  // as with `for x in inputs: outputs.append(sequential(x))`
    candidates = StepFinder(device.events, sites, finder.long_call()).candidates();
    std::erase_if(candidates,
                  [&](const Series& steps) { return steps.size() <= 2 * most_blocks_alike(lifetimes, steps[0]); });
  }
  for (const Series& steps : candidates) {
    if (Growth growth = growth_over(steps, device, lifetimes, sites); !growth.lines.empty()) return growth;
  }
  return candidates.empty() ? Growth() : Growth{candidates[0]};
}

}  // namespace tally::detail::snapshots
