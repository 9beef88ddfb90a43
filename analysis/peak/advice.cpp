// Each piece of advice shortens the lives of some blocks, and the step is then added up again.
#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include <fmt/ranges.h>

#include "tally/analysis/peak/moment.h"

namespace tally::detail {
namespace {

using Kind = PeakAdvice::Kind;

std::int64_t height_of(const Moment& moment, std::span<const Span> spans) {
  const std::vector<std::int64_t> levels = levels_of(moment, spans);
  return std::max(std::ranges::max(levels), levels[moment.at - moment.begin] + moment.asked);
}

// By how much the peak falls if the step has these spans, and other steps still reach `floor`.
std::int64_t fall_with(const Moment& moment, std::span<const Span> spans, std::int64_t floor) {
  return height_of(moment, moment.spans) - std::max(height_of(moment, spans), floor);
}

using LineId = std::pair<std::string, int>;

LineId id_of(const SourceLine& line) { return {line.file, line.line}; }

std::optional<SourceLine> outer_line(const Origin& origin) {
  return origin.frames.empty() ? std::nullopt : std::optional(origin.frames[origin.call].place);
}

// Of sites with so many bytes each, those of the line that has the most.
std::vector<SiteId> largest_line(const std::map<SiteId, std::int64_t>& bytes,
                                 const std::function<std::optional<SourceLine>(SiteId)>& line_of) {
  std::map<LineId, std::pair<std::int64_t, std::vector<SiteId>>> lines;
  for (const auto& [site, own] : bytes) {
    const std::optional<SourceLine> line = line_of(site);
    if (!line) continue;
    lines[id_of(*line)].first += own;
    lines[id_of(*line)].second.push_back(site);
  }
  const auto largest = std::ranges::max_element(lines, {}, [](const auto& each) { return each.second.first; });
  return largest == lines.end() ? std::vector<SiteId>() : largest->second.second;
}

// With no graph, a block lives until the operation that reads it has made its result. `spans` are in order of birth.
Tick end_without_graph(const Span& span, std::span<const Span> spans) {
  constexpr std::int64_t smallest_result = 16, most_passed = 8;  // scalars and statistics come in between
  auto next = std::ranges::upper_bound(spans, span.saved_at, {}, &Span::born);
  for (const auto first = next; next != spans.end() && next - first < most_passed; ++next) {
    if (next->bytes * smallest_result >= span.bytes) return std::min(span.died, next->born + 1);
  }
  return std::min(span.died, span.saved_at + 1);
}

// The line to put under no_grad must be in no stack whose graph a backward has used. It is the call of the model, or
// else the nearest caller of that, or else the nearest line within it.
std::optional<SourceLine> line_that_never_trains(const Origin& origin, const std::set<LineId>& trained) {
  const auto is_free = [&](const Origin::Frame& frame) { return !trained.contains(id_of(frame.place)); };
  const auto call = origin.frames.begin() + static_cast<std::ptrdiff_t>(origin.call);
  if (const auto outer = std::find_if(call, origin.frames.end(), is_free); outer != origin.frames.end())
    return outer->place;
  const auto inner = std::find_if(std::reverse_iterator(call), origin.frames.rend(), is_free);
  return inner == origin.frames.rend() ? std::nullopt : std::optional(inner->place);
}

PeakAdvice without_graphs(const Moment& moment, const Names& names) {
  const auto is_wasted = [](const Span& span) {
    return span.role == Role::saved_for_backward && span.fate >= Span::Fate::doubtful;
  };
  std::map<SiteId, std::int64_t> wasted;
  for (const Span& span : moment.spans) {
    if (is_wasted(span)) wasted[span.saved_by] += span.is_alive(moment.at) ? span.bytes : 0;
  }
  if (wasted.empty()) return {};
  std::set<LineId> trained;
  for (const SiteId site : moment.used_sites) {
    for (const Origin::Frame& frame : names.origin(site).frames) trained.insert(id_of(frame.place));
  }
  const auto line_of = [&](SiteId site) { return line_that_never_trains(names.origin(site), trained); };
  const std::vector<SiteId> largest = largest_line(wasted, line_of);
  if (largest.empty()) return {};
  std::erase_if(wasted, [&](const auto& each) { return !line_of(each.first); });

  std::vector<Span> spans = moment.spans;
  for (Span& span : spans) {
    if (!is_wasted(span) || span.is_input || !wasted.contains(span.saved_by)) continue;
    span.died =
        span.saved_at <= moment.begin ? std::min(span.died, moment.begin) : end_without_graph(span, moment.spans);
  }
  const auto is_doubtful = [&](const Span& span) {
    return span.saved_by == largest[0] && span.fate == Span::Fate::doubtful;
  };
  return {.kind = Kind::no_grad,
          .bytes = fall_with(moment, spans, std::max(moment.floors.unsaved, moment.floors.training)),
          .line = line_of(largest[0]),
          .needs_care = std::ranges::any_of(moment.spans, is_doubtful)};
}

PeakAdvice without_old_results(const Moment& moment, const Names& names) {
  std::set<SiteId> at_work, keeping;
  for (const Span& span : moment.spans) {
    if (span.born > moment.begin) at_work.insert(span.site);
    if (span.is_piled && span.is_alive(moment.at)) keeping.insert(span.site);
  }
  // A result is replaced within the step. A step that ran out of memory may not have got so far.
  const auto is_replaced = [&](const Span& span) {
    return span.is_left_over && span.is_alive(moment.at) && !keeping.contains(span.site) &&
           (moment.asked > 0 || (span.died <= moment.end + 1 && at_work.contains(span.site)));
  };
  std::map<SiteId, std::int64_t> old;
  for (const Span& span : moment.spans) {
    if (is_replaced(span)) old[span.site] += span.bytes;
  }
  const auto line_of = [&](SiteId site) { return outer_line(names.origin(site)); };
  const std::vector<SiteId> sites = largest_line(old, line_of);
  if (sites.empty()) return {};
  std::vector<Span> spans = moment.spans;
  std::erase_if(spans,
                [&](const Span& span) { return is_replaced(span) && std::ranges::binary_search(sites, span.site); });
  const bool trains = std::ranges::any_of(spans, [&](const Span& span) { return span.saved_at > moment.begin; });
  return {Kind::del, fall_with(moment, spans, trains ? 0 : moment.floors.training), line_of(sites[0])};
}

// The modules that a user would checkpoint: `blocks.3` for all that is within it.
class Units {
 public:
  Units(const Moment& moment, const Names& names) {
    std::map<std::pair<ModuleId, std::string>, std::int64_t> numbers;
    for (const Span& span : moment.spans) {
      if (span.made_in == 0 || span.born <= moment.begin || units_.contains(span.made_in)) continue;
      const Names::Module module = names.module(span.made_in);
      const std::string name = unit_in(module.name);
      const auto [entry, is_new] = numbers.try_emplace({module.model, name}, std::ssize(families));
      if (is_new) families.push_back(family_of(name));
      units_[span.made_in] = entry->second;
    }
  }

  // In the order of their calls, or -1.
  std::int64_t of(ModuleId module) const { return units_.contains(module) ? units_.at(module) : -1; }

  std::vector<std::string> families;  // of each unit, as `blocks.*`

 private:
  static constexpr const char* digits = "0123456789";

  // Up to the first part that is a number, or else the first part.
  static std::string unit_in(const std::string& name) {
    for (std::size_t from = 0, to = 0; to != std::string::npos; from = to + 1) {
      to = name.find('.', from);
      if (name.find_first_not_of(digits, from) == to) return name.substr(0, to);
    }
    return name.substr(0, name.find('.'));
  }

  // A number at the end of a part becomes a star.
  static std::string family_of(std::string name) {
    for (std::size_t from = 0; (from = name.find_first_of(digits, from)) != std::string::npos; ++from) {
      const std::size_t to = name.find_first_not_of(digits, from);
      if (to == std::string::npos || name[to] == '.') name.replace(from, to - from, "*");
    }
    return name;
  }

  std::map<ModuleId, std::int64_t> units_;
};

// What a checkpoint both makes and saves is dropped at once, and made again when the backward reaches it.
PeakAdvice with_checkpoints(const Moment& moment, const Units& units, const std::set<std::string>& families,
                            std::int64_t length) {
  std::vector<std::int64_t> groups;
  std::int64_t count = 0;
  for (const std::string& family : units.families) groups.push_back(families.contains(family) ? count++ / length : -1);
  const auto group_of = [&](ModuleId module) { return units.of(module) < 0 ? -1 : groups[units.of(module)]; };
  const auto is_dropped = [&](const Span& span) {
    return span.role == Role::saved_for_backward && span.born > moment.begin && group_of(span.made_in) >= 0 &&
           group_of(span.made_in) == group_of(span.saved_in);
  };
  std::map<std::int64_t, Tick> needed;
  for (const Span& span : moment.spans) {
    if (!is_dropped(span)) continue;
    Tick& first = needed.try_emplace(group_of(span.made_in), never).first->second;
    first = std::min(first, span.used_at);
  }
  // The group at which a forward ran out of memory must fit whole, once its backward comes.
  if (moment.asked > 0 && !needed.empty()) needed.rbegin()->second = std::min(needed.rbegin()->second, moment.at);

  std::vector<Span> spans;
  for (const Span& span : moment.spans) {
    spans.push_back(span);
    if (!is_dropped(span)) continue;
    const Tick dropped = spans.back().died = end_without_graph(span, moment.spans);
    spans.emplace_back(span).born = std::max(needed[group_of(span.made_in)], dropped);
  }
  return {.kind = Kind::checkpoint,
          .bytes = fall_with(moment, spans, moment.floors.unsaved),
          .modules = fmt::format("{}", fmt::join(families, " and ")),
          .count = length};
}

PeakAdvice with_checkpoints(const Moment& moment, const Names& names) {
  const Units units(moment, names);
  std::map<std::string, std::int64_t> saved;
  std::int64_t all = 0;
  for (const Span& span : moment.spans) {
    if (span.role != Role::saved_for_backward || units.of(span.made_in) < 0) continue;
    saved[units.families[units.of(span.made_in)]] += span.bytes;
    all += span.bytes;
  }
  std::set<std::string> families;
  for (const auto& [family, bytes] : saved) {
    if (10 * bytes >= all && std::ranges::count(units.families, family) > 1) families.insert(family);
  }
  if (families.empty()) return {};
  // A thin layer saves only its input, which a checkpoint keeps too. Then runs of the depth's square root do best.
  const auto depth = std::ranges::count_if(units.families, [&](const auto& each) { return families.contains(each); });
  const PeakAdvice singly = with_checkpoints(moment, units, families, 1),
                   in_runs = with_checkpoints(moment, units, families, std::llround(std::sqrt(depth)));
  PeakAdvice advice = 4 * in_runs.bytes > 5 * singly.bytes ? in_runs : singly;
  for (const Span& span : moment.spans) {
    if (span.born <= moment.begin || units.of(span.made_in) < 0 ||
        !families.contains(units.families[units.of(span.made_in)]))
      continue;
    if (!advice.line) advice.line = outer_line(names.origin(span.site));
    advice.needs_care = advice.needs_care || names.module(span.made_in).keeps_statistics;
  }
  return advice;
}

PeakAdvice with_a_usual_batch(const Moment& moment, const Names& names) {
  if (moment.usual_input == 0 || 2 * moment.input < 3 * moment.usual_input) return {};
  return {.kind = Kind::batch,
          .bytes = fall_with(moment, {}, moment.floors.usual_batch),
          .line = outer_line(names.origin(moment.input_site)),
          .count = 100 * moment.input / moment.usual_input};
}

}  // namespace

std::vector<PeakAdvice> advice_on(const Moment& moment, const Names& names) {
  constexpr std::int64_t least_bytes = 1 << 20;
  const std::int64_t least = std::max(height_of(moment, moment.spans) / 10, least_bytes);
  // A graph that nothing needs is a plain mistake, and the rest would only work round it.
  const PeakAdvice first = without_graphs(moment, names);
  if (first.bytes >= least && !first.needs_care) return {first};
  std::vector<PeakAdvice> advice = {first, with_a_usual_batch(moment, names), without_old_results(moment, names),
                                    with_checkpoints(moment, names)};
  std::erase_if(advice, [&](const PeakAdvice& each) { return each.bytes < least; });
  std::ranges::stable_sort(advice, std::greater(), &PeakAdvice::bytes);
  return advice;
}

}  // namespace tally::detail
