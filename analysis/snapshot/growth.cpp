// The lines that grow from step to step, by the rule that judges a running loop.
#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "tally/analysis/growth/floor.h"
#include "tally/analysis/growth/judge.h"
#include "tally/analysis/growth/survivor.h"
#include "tally/analysis/snapshot/steps.h"

namespace tally::detail::snapshots {
namespace {

// A block's lifetime in steps, which count from 1. Step 0 is all that came before them.
struct Stay {
  const Lifetime* block;
  std::uint32_t line;
  std::int64_t born, died;

  bool is_survivor() const { return died > born + survivor_age; }
};

std::vector<Stay> stays_of(std::span<const Lifetime> lifetimes, std::span<const std::int64_t> starts,
                           const Sites& sites) {
  const auto step_of = [&](std::int64_t event) { return std::ranges::upper_bound(starts, event) - starts.begin(); };
  std::vector<Stay> stays;
  for (const Lifetime& block : lifetimes) {
    const std::int64_t born = step_of(block.allocated_at), died = step_of(block.freed_at);
    // The last step may be cut short, or run on into other work. So what lasts into it counts as lasting through it.
    if (died > born) stays.push_back({&block, sites.line_of(block.stack), born, died + (died == std::ssize(starts))});
  }
  return stays;
}

// The blocks that each line keeps in a step, by the census that judges a running loop. An old block that a full buffer
// drops is moved to the line of the one that takes its place.
std::map<std::uint32_t, double> blocks_a_step(std::span<Stay> stays, std::int64_t steps) {
  // The first step may take in the end of a set-up.
  const auto is_old = [&](const Stay* stay) {
    return stay->born == 0 || (stay->born == 1 && stay->died > survivor_age && stay->died <= steps);
  };
  const auto birth_of = [&](const Stay* stay) {
    return is_old(stay) ? Lifetime::before_trace : stay->block->allocated_at;
  };
  std::vector<Stay*> by_birth;  // a block's id is its place here, from 1
  for (Stay& stay : stays) {
    if (is_old(&stay) || stay.is_survivor()) by_birth.push_back(&stay);
  }
  std::ranges::stable_sort(by_birth, {}, birth_of);
  std::vector<std::vector<Survivor>> arrivals(steps + 1);
  std::vector<std::vector<Death>> deaths(steps + 1);
  for (std::size_t i = 0; i < by_birth.size(); ++i) {
    const Stay& stay = *by_birth[i];
    const Survivor block = {i + 1, FamilyKind::tensor, true, stay.line, stay.block->bytes, {stay.block->bytes}};
    if (!is_old(&stay) && stay.born + survivor_age <= steps) arrivals[stay.born + survivor_age].push_back(block);
    // A buffer is given the new block just before it drops the old.
    const std::uint64_t successor =
        std::ranges::lower_bound(by_birth, stay.block->freed_at, {}, birth_of) - by_birth.begin();
    if (stay.died <= steps) deaths[stay.died].push_back({block, successor});
  }

  Census census(std::ranges::count_if(by_birth, is_old));
  std::map<FamilyId, std::uint32_t> lines;  // of each family's newest block
  for (std::int64_t step = 1; step <= steps; ++step) {
    census.step(arrivals[step], deaths[step]);
    for (const Census::Member& member : census.members().last(arrivals[step].size())) {
      const std::uint32_t line = lines[member.family] = by_birth[member.id - 1]->line;
      if (member.predecessor > 0 && member.predecessor <= census.last_old_id())
        by_birth[member.predecessor - 1]->line = line;
    }
  }
  std::map<std::uint32_t, double> rates;
  for (const auto& [family, line] : lines)
    rates[line] += trend_of(census.families()[family], steps, default_warmup(steps)).rate;
  return rates;
}

// A series, as its changes at the ends of steps.
class Changes {
 public:
  void add(std::int64_t from, std::int64_t to, std::int64_t amount) {
    changes_[from] += amount;
    changes_[to] -= amount;
  }

  Trend trend(std::int64_t steps, std::int64_t warmup) const {
    Floor floor;
    std::int64_t value = 0;
    for (const auto& [step, change] : changes_) {
      if (step <= steps) floor.add(step, value += change);
    }
    return floor.count_trend(steps, warmup);
  }

  // Whether it gains more between these steps than values that vary at random would.
  bool rises_beyond_chance(std::int64_t from, std::int64_t to) const {
    constexpr std::int64_t margin = 8;  // times the deepest fall; a random walk seldom gets so far
    std::int64_t gain = 0, below_peak = 0, deepest_fall = 0;
    for (const auto& [step, change] : changes_) {
      if (step <= from || step > to) continue;
      gain += change;
      below_peak = std::max<std::int64_t>(below_peak - change, 0);
      deepest_fall = std::max(deepest_fall, below_peak);
    }
    return gain / margin >= deepest_fall;
  }

 private:
  std::map<std::int64_t, std::int64_t> changes_ = {{0, 0}};
};

struct Rate {
  double bytes_per_step = 0;
  bool is_sure = true;
};

// Its survivors add up, or else one block is replaced by ever larger ones, as by torch.cat.
Rate rate_of_line(std::span<const Stay* const> stays, std::int64_t steps, double blocks) {
  const std::int64_t warmup = default_warmup(steps);
  Changes bytes;
  double late_bytes = 0, late_blocks = 0;
  for (const Stay* stay : stays) {
    bytes.add(stay->born, stay->died, stay->block->bytes);
    if (stay->born <= warmup || !stay->is_survivor()) continue;
    late_bytes += static_cast<double>(stay->block->bytes);
    ++late_blocks;
  }
  if (blocks > 0 && late_blocks > 0) return {blocks * late_bytes / late_blocks};
  // A trace does not show that a block was computed from the one before, so that takes more evidence.
  if (!bytes.rises_beyond_chance(warmup, steps - 1)) return {};
  return {bytes.trend(steps - 1, warmup).rate, steps >= detail::fewest_steps};
}

// Whether the line has kept blocks in two steps or more, and lately, and has let no survivor go. A validation that
// leaks looks so after its second run. `kept_last` says that blocks from the last step are live at the event `end`.
bool may_be_rare_leak(std::span<const Stay* const> stays, std::int64_t steps, std::int64_t end, bool kept_last) {
  std::set<std::int64_t> strikes;
  bool hands_on = false;  // blocks from one step to the next, so that young ones mean nothing
  for (const Stay* stay : stays) {
    const bool freed = stay->block->freed_at < end;
    if (freed && stay->is_survivor()) return false;
    hands_on |= freed;
    if (!freed && stay->born > default_warmup(steps)) strikes.insert(stay->born);
  }
  if (kept_last) strikes.insert(steps);
  const auto young = strikes.lower_bound(steps - survivor_age);
  if (young == strikes.begin()) return false;
  if (hands_on) strikes.erase(young, strikes.end());
  const std::int64_t gaps = std::ssize(strikes) - 1, last = *strikes.rbegin();
  return gaps > 0 && (steps - last) * gaps <= last - *strikes.begin();
}

Growth growth_over(const Steps& steps, const DeviceHistory& device, std::span<const Lifetime> lifetimes,
                   const Sites& sites) {
  const std::int64_t count = std::ssize(steps.starts);
  std::vector<Stay> stays = stays_of(lifetimes, steps.starts, sites);
  std::map<std::uint32_t, double> blocks = blocks_a_step(stays, count);
  std::map<std::uint32_t, std::vector<const Stay*>> by_line;
  for (const Stay& stay : stays) by_line[stay.line].push_back(&stay);

  // Running out of memory ends the loop, and the exception may free all that it had kept.
  std::int64_t end = steps.starts.back();
  while (end < std::ssize(device.events) && device.events[end].action != Action::oom) ++end;
  // The blocks that were allocated from the event `from` until `to`, and are live at `event`.
  const auto live_at = [&](std::int64_t event, std::int64_t from, std::int64_t to) {
    std::map<std::uint32_t, PeakLine> totals;
    for (const Lifetime& block : lifetimes) {
      if (block.allocated_at < from || block.allocated_at >= to || block.freed_at < event) continue;
      PeakLine& total = totals[sites.line_of(block.stack)];
      total = {.site = block.stack, .bytes = total.bytes + block.bytes, .blocks = total.blocks + 1};
    }
    return totals;
  };
  const std::int64_t last = steps.starts.back(), warm = steps.starts[default_warmup(count)];
  const std::int64_t young = steps.starts[count - 1 - survivor_age];
  auto at_last_step = live_at(last, 0, last), at_end = live_at(end, 0, end), from_last_step = live_at(end, last, end);
  // A line may also make weights, and blocks for one step. Neither says whether its pile was freed.
  auto pile = live_at(last, warm, young), pile_at_end = live_at(end, warm, young);
  auto late = live_at(last, warm, last), late_at_end = live_at(end, warm, end);

  Growth growth = {.steps = steps.starts, .by_optimizer = steps.by_optimizer};
  for (const auto& [line, own] : by_line) {
    if (at_last_step[line].blocks == 0) continue;
    const auto [rate, is_sure] = rate_of_line(own, count, blocks[line]);
    const bool kept = 2 * pile_at_end[line].bytes > pile[line].bytes || 2 * late_at_end[line].bytes > late[line].bytes;
    if (rate > 0 && (is_sure || !kept)) {
      (kept ? growth.lines : growth.released).emplace_back(kept ? at_end[line] : at_last_step[line]).bytes_per_step =
          rate;
    } else if (kept && (rate > 0 || may_be_rare_leak(own, count, end, from_last_step[line].blocks > 0))) {
      growth.rising.push_back(at_end[line]);
    }
  }
  std::ranges::sort(growth.rising, std::greater(), &PeakLine::bytes);
  for (std::vector<PeakLine>* lines : {&growth.lines, &growth.released, &growth.rising}) {
    std::ranges::stable_sort(*lines, std::greater(), &PeakLine::bytes_per_step);
    for (PeakLine& line : std::span(*lines).first(std::min(lines->size(), most_lines)))
      line.origin = sites.origin(line.site);
  }
  return growth;
}

}  // namespace

Growth growth_of(const DeviceHistory& device, std::span<const Lifetime> lifetimes, const Sites& sites) {
  const StepSearch search = find_steps(device, lifetimes, sites);
  const auto concern = [](const Growth& growth) {
    return std::tuple(!growth.released.empty(), !growth.rising.empty(), !growth.steps.empty());
  };
  Growth worst = {.doubted = search.doubted};
  for (const Steps& steps : search.found) {
    Growth growth = growth_over(steps, device, lifetimes, sites);
    if (!growth.lines.empty()) return growth;
    if ((steps.can_show_flat || growth.is_in_doubt()) && concern(growth) > concern(worst)) worst = std::move(growth);
  }
  return worst;
}

}  // namespace tally::detail::snapshots
