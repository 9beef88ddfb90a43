// Finding the steps in a trace: the optimizer's if it has them, and otherwise the turns of its outermost loop.
#include "tally/analysis/snapshot/steps.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <unordered_map>

#include "tally/analysis/growth/sample.h"

namespace tally::detail::snapshots {
namespace {

using Times = std::vector<std::int64_t>;  // events, in order

bool has_between(const Times& times, std::int64_t from, std::int64_t to) {
  return std::ranges::lower_bound(times, from) != std::ranges::lower_bound(times, to);
}

// A device's events, with what their stacks say.
struct Trace {
  Trace(const DeviceHistory& history, std::span<const Lifetime> blocks, const Sites& known)
      : events(history.events), lifetimes(blocks), sites(known) {
    const auto has_line = [&](const Event& event) { return sites.has_line(event.stack); };
    has_lines = std::ranges::any_of(events, has_line);
    for (std::int64_t now = 0; now < size(); ++now) {
      if (events[now].is_free()) frees.push_back(now);
      if (events[now].action != Action::alloc) continue;
      allocations.push_back(now);
      if (phase(now) != Phase::forward) updates.push_back(now);
    }
  }

  std::int64_t size() const { return std::ssize(events); }
  const Call& call(std::int64_t event) const { return sites.call(events[event].stack); }
  // Recorded with Python's frames alone, the backward pass has no stack at all.
  Phase phase(std::int64_t event) const {
    return has_lines && events[event].stack == 0 ? Phase::backward : call(event).phase;
  }
  std::span<const std::int64_t> allocations_in(std::int64_t from, std::int64_t to) const {
    return {std::ranges::lower_bound(allocations, from), std::ranges::lower_bound(allocations, to)};
  }

  const std::vector<Event>& events;
  std::span<const Lifetime> lifetimes;
  const Sites& sites;
  bool has_lines = false;
  Times allocations, frees;
  Times updates;  // the allocations of backward passes and optimizers
};

// Where each step begins, if an optimizer's step ends it. A program may have several optimizers, or one for each
// parameter. So their steps are told apart by the last line of the forward pass before them, and the commonest counts.
Times optimizer_steps(const Trace& trace, const Times& marks) {
  std::map<std::uint32_t, Times> ends;
  std::optional<std::uint32_t> last_line;
  bool stepped = false;
  auto mark = marks.begin();
  for (const std::int64_t now : trace.allocations) {
    for (; mark != marks.end() && *mark <= now; ++mark) stepped = true;
    stepped |= trace.phase(now) == Phase::optimizer;
    if (trace.phase(now) != Phase::forward) continue;
    if (stepped && last_line) ends[*last_line].push_back(now);
    stepped = false;
    last_line = trace.call(now).path;
  }
  if ((stepped || mark != marks.end()) && last_line) ends[*last_line].push_back(trace.size());

  Times starts;
  for (const auto& [line, times] : ends) {
    if (times.size() > starts.size()) starts = times;
  }
  if (starts.empty()) return starts;
  starts.pop_back();
  starts.insert(starts.begin(), 0);
  return starts;
}

// The allocations of one call of a model, as far as the stacks can tell: it may be several with nothing between them.
struct Stretch {
  std::int64_t begin = 0, end = 0;
};

// How often each stack allocates. A loop inside one call is over layers or parameters, so it counts once.
class Repeats {
 public:
  // Only stacks that are new from the event `from` on. In the stretch `opened`, every allocation counts.
  explicit Repeats(const Trace& trace, std::int64_t from = 0, Stretch opened = {}) : trace_(trace), from_(from) {
    std::set<std::uint32_t> earlier;
    for (const std::int64_t now : trace.allocations_in(0, from)) earlier.insert(trace.call(now).path);
    std::unordered_map<std::uintptr_t, std::uint32_t> allocated_by;
    std::int64_t call_began = from;
    std::uint32_t call = 0;
    for (std::int64_t now = from; now < trace.size(); ++now) {
      const Event& event = trace.events[now];
      const bool has_line = trace.sites.has_line(event.stack);
      // A free by the caller shows that the call has returned. Some recordings give a free the stack of its block.
      if (event.action == Action::free_requested && has_line && trace.call(now).id != call) {
        const auto block = allocated_by.find(event.address);
        if (block != allocated_by.end() && block->second != event.stack) call = 0;
      }
      if (event.action != Action::alloc) continue;
      allocated_by[event.address] = event.stack;
      const std::uint32_t id = trace.phase(now) == Phase::backward ? Call::backward_id : trace.call(now).id;
      if (id == 0 || id != call || (now >= opened.begin && now < opened.end)) call_began = now;
      call = id;
      if (trace.call(now).is_model && now - call_began > longest_call_.end - longest_call_.begin)
        longest_call_ = {call_began, now + 1};
      if ((trace.has_lines && !has_line) || earlier.contains(trace.call(now).path)) continue;
      for (Times* times : {&by_stack_[{event.stack, 0}], &by_size_[{event.stack, event.size}]}) {
        if (times->empty() || times->back() < call_began) times->push_back(now);
      }
    }
  }

  Stretch longest_call() const { return longest_call_; }

  // The rarest allocation that repeats evenly marks the outermost loop. If it repeats only a few times it may be a
  // line that logs, so a more frequent one goes first.
  std::vector<Times> loops() const {
    std::vector<Times> found;
    if (Times few = rarest(false); !few.empty()) found.push_back(std::move(few));
    if (found.empty() || std::ssize(found[0]) >= detail::fewest_steps) return found;
    if (Times many = rarest(true); !many.empty()) found.insert(found.begin(), std::move(many));
    return found;
  }

 private:
  using TimesByKey = std::map<std::pair<std::uint32_t, std::size_t>, Times>;  // by stack, and size or 0

  Times rarest(bool only_steady) const {
    const TimesByKey& repeats = trace_.has_lines ? by_stack_ : by_size_;
    std::int64_t widest = 0;
    for (const auto& [key, times] : repeats) widest = std::max(widest, even_span(times));
    if (2 * widest <= trace_.size() - from_) return {};
    // Lines of one loop may miss its first or last turn, which is a fifth of the shortest loop that we judge.
    const auto is_wide = [&](const Times& times) {
      return Growth::fewest_steps * even_span(times) >= (Growth::fewest_steps - 1) * widest;
    };
    Times best;
    std::uint32_t stack = 0;
    for (const auto& [key, times] : repeats) {
      const bool rarer = best.empty() || std::pair(times.size(), times[0]) < std::pair(best.size(), best[0]);
      if (rarer && is_wide(times) && (!only_steady || is_steady(times)))
        std::tie(best, stack) = std::tie(times, key.first);
    }
    if (!trace_.has_lines || best.empty()) return best;

    // That stack may allocate the same few sizes in every step, and a workspace once.
    const auto sizes = std::pair(by_size_.lower_bound({stack, 0}), by_size_.lower_bound({stack + 1, 0}));
    std::size_t common = 0;
    for (auto size = sizes.first; size != sizes.second; ++size) {
      if (size->second.size() > 1) common = std::gcd(common, size->second.size());
    }
    for (auto size = sizes.first; size != sizes.second; ++size) {
      if (size->second.size() == common && is_wide(size->second)) return size->second;
    }
    return best;
  }

  // Many, and at nearly equal gaps. A layer's are closer, since the rest of each step lies between their bursts.
  static bool is_steady(const Times& times) {
    constexpr double short_gap = 0.75, most_short = 0.25;  // shares of the mean gap, and of all gaps
    const auto gaps = static_cast<double>(times.size() - 1);
    const double mean_gap = static_cast<double>(times.back() - times.front()) / gaps;
    double short_gaps = 0;
    for (std::size_t i = 1; i < times.size(); ++i)
      short_gaps += static_cast<double>(times[i] - times[i - 1]) < short_gap * mean_gap ? 1 : 0;
    return std::ssize(times) >= detail::fewest_steps && short_gaps <= most_short * gaps;
  }

  // The events that the repeats span, or 0 if they are not steps.
  std::int64_t even_span(const Times& times) const {
    const std::int64_t count = std::ssize(times);
    if (count < Growth::fewest_steps) return 0;
    const std::int64_t span = times.back() - times.front(), mean_gap = span / (count - 1);
    // A layer's come in bursts, one for each of a few long steps. A pause for validation is shorter.
    const std::int64_t longest_pause = std::max(3 * mean_gap, span / 10);
    for (std::int64_t i = 1; i < count; ++i) {
      if (times[i] - times[i - 1] > longest_pause) return 0;
    }
    // A loop that is followed by much else is set-up, and one that frees nothing is if anything follows it.
    const bool frees = has_between(trace_.frees, times.front(), times.back());
    const std::int64_t after = trace_.allocations.back() - times.back();
    return after > std::max(2 * mean_gap, frees ? span / 2 : 0) ? 0 : span + mean_gap;
  }

  const Trace& trace_;
  std::int64_t from_;
  Stretch longest_call_;
  TimesByKey by_stack_, by_size_;
};

// These three are the evidence that the turns of a loop are steps, and not the layers of one forward pass.
// Most turns run a backward pass or an optimizer.
bool trains(const Trace& trace, const Times& turns) {
  std::size_t training = 0;
  for (std::size_t i = 1; i < turns.size(); ++i) training += has_between(trace.updates, turns[i - 1], turns[i]);
  return 2 * training >= turns.size() - 1;
}

// Each turn has a loop over layers of its own: it comes back to one line more often than a layer's code would.
bool has_layers_inside(const Trace& trace, const Times& turns) {
  constexpr std::size_t fewest_layers = 5;
  std::map<std::uint32_t, std::size_t> visits;
  std::optional<std::uint32_t> last;
  for (const std::int64_t now : trace.allocations_in(turns.front(), turns.back())) {
    const std::uint32_t path = trace.call(now).path;
    if (path != last && ++visits[path] == fewest_layers * (turns.size() - 1)) return true;
    last = path;
  }
  return false;
}

// Like layers have like weights, which are there before the loop and stay. So there are no more layers than this.
std::size_t most_weights_alike(const Trace& trace, const Times& turns, std::int64_t least_bytes) {
  std::set<std::uint32_t> in_loop;  // what these made earlier is the start of a leak
  std::int64_t began = turns.front();
  if (trace.has_lines) {
    for (const std::int64_t now : trace.allocations_in(began, turns.back())) in_loop.insert(trace.call(now).path);
  } else if (!trace.frees.empty()) {
    began = std::max(began, trace.frees.front());  // the size that marks the turns may also be a weight's
  }
  std::map<std::int64_t, std::size_t> by_size;
  std::size_t most = 0;
  for (const Lifetime& block : trace.lifetimes) {
    if (block.allocated_at >= began || block.freed_at <= turns.back() || block.bytes < least_bytes) continue;
    if (!in_loop.contains(trace.sites.call(block.stack).path)) most = std::max(most, ++by_size[block.bytes]);
  }
  return most;
}

// For turns that are separate calls, or in no call that we know.
bool are_steps(const Trace& trace, const Times& turns) {
  constexpr std::int64_t matrix_bytes = 16 << 10;  // a network has many like biases, though its layers differ
  constexpr std::size_t most_layers = 128;         // more blocks alike are a data set
  constexpr std::size_t sizes_in_layer = 4;        // a line comes round once in a layer, but a size this often
  if (trains(trace, turns) || has_layers_inside(trace, turns)) return true;
  const std::size_t layers = std::min(most_weights_alike(trace, turns, matrix_bytes), most_layers);
  if (trace.has_lines) return turns.size() > layers;
  // With no stacks, a loop that frees nothing may be the making of the weights.
  return turns.size() > sizes_in_layer * layers && has_between(trace.frees, turns.front(), turns.back());
}

// For turns in what may be one call, as with `for x in inputs: outputs.append(sequential(x))`. That takes more.
bool are_calls(const Trace& trace, const Times& turns, Stretch stretch) {
  // One call has lines before its loop or after it, which do not come round again.
  std::map<std::uint32_t, Stretch> seen;
  bool own_code = false;
  for (const std::int64_t now : trace.allocations_in(stretch.begin, stretch.end)) {
    seen.try_emplace(trace.call(now).path, Stretch{now}).first->second.end = now;
    own_code |= trace.call(now).has_own_code;
  }
  for (const auto& [path, span] : seen) {
    if (2 * (span.end - span.begin) < stretch.end - stretch.begin) return false;
  }
  // A hand-written loop that frees nothing is just what the layers of a forward pass leave for the backward.
  if (own_code && !has_between(trace.frees, turns.front(), turns.back())) return false;
  // A layer may come round twice for each of its weights, as an activation does.
  return has_layers_inside(trace, turns) ||
         (std::ssize(turns) >= detail::fewest_steps && turns.size() > 2 * most_weights_alike(trace, turns, 0));
}

// `few_updates` says that the optimizer stepped, but too seldom to show what it keeps.
void add_outermost_loop(const Trace& trace, bool few_updates, StepSearch& search) {
  const Repeats repeats(trace);
  std::vector<Times> loops = repeats.loops();
  const Stretch call = repeats.longest_call();
  const bool in_one_call = loops.empty() && 2 * (call.end - call.begin) > trace.size();
  if (in_one_call) loops = Repeats(trace, 0, call).loops();
  for (Times& turns : loops) {
    if (in_one_call ? are_calls(trace, turns, call) : are_steps(trace, turns)) {
      const bool partial = few_updates && trains(trace, turns);
      search.found.push_back({.starts = std::move(turns), .can_show_flat = !partial});
    } else {
      search.doubted = Growth::Doubt{trace.events[turns[0]].stack, std::ssize(turns)};
    }
  }
}

// A loop over calls of a model after the last step, such as an evaluation. Other late loops copy or save weights.
void add_last_loop(const Trace& trace, StepSearch& search) {
  for (Times& turns : Repeats(trace, search.found[0].starts.back()).loops()) {
    const auto in_model = [&](std::int64_t now) { return trace.call(now).is_model; };
    if (std::ranges::any_of(trace.allocations_in(turns[0], turns[1]), in_model) && are_steps(trace, turns))
      search.found.push_back({.starts = std::move(turns), .can_show_flat = false});
  }
}

}  // namespace

StepSearch find_steps(const DeviceHistory& device, std::span<const Lifetime> lifetimes, const Sites& sites) {
  const Trace trace(device, lifetimes, sites);
  const Times marked = optimizer_steps(trace, device.optimizer_marks);
  const bool enough = std::ssize(marked) >= Growth::fewest_steps;
  // Without marks, an optimizer that allocates only its state is seen once, however often it steps.
  const bool few_updates = !enough && marked.size() > (device.optimizer_marks.empty() ? 1 : 0);

  StepSearch search;
  if (enough) search.found.push_back({.starts = marked, .by_optimizer = true});
  if (!enough || 2 * (marked.back() - marked[1]) < trace.size()) add_outermost_loop(trace, few_updates, search);
  if (!search.found.empty()) add_last_loop(trace, search);
  return search;
}

}  // namespace tally::detail::snapshots
