// Adds up what was alive, by role, by line and by module.
#include <algorithm>
#include <map>
#include <numeric>

#include "tally/analysis/peak/moment.h"
#include "tally/engine/memory/breakdown.h"

namespace tally::detail {
namespace {

using LineKey = std::pair<std::string, int>;

LineKey own_line_of(const Origin& origin) {
  return origin.frames.empty() ? LineKey(origin.instead, 0)
                               : LineKey(origin.frames[0].place.file, origin.frames[0].place.line);
}

LineKey library_line_of(const Origin& origin) {
  return origin.library ? LineKey(origin.library->place.file, origin.library->place.line) : LineKey();
}

std::vector<Peak::Module> by_module(std::span<const Span* const> spans, const Names& names) {
  std::map<ModuleId, Parts> totals;
  for (const Span* span : spans) {
    if (span->made_in != 0) totals[span->made_in][static_cast<std::size_t>(span->role)] += span->bytes;
  }
  std::vector<Peak::Module> modules;
  modules.reserve(totals.size());
  for (const auto& [id, parts] : totals) modules.push_back({names.module(id).name, parts});
  std::ranges::stable_sort(modules, std::greater(), [](const Peak::Module& each) { return total_of(each.parts); });
  return modules;
}

Parts by_role(std::span<const Span* const> spans) {
  Parts parts = {};
  for (const Span* span : spans) parts[static_cast<std::size_t>(span->role)] += span->bytes;
  return parts;
}

using Group = std::vector<const Span*>;

// The largest, largest first. Of two with equal bytes, the one that the source met first comes first.
std::vector<Group> by_line(const Group& spans, const Names& names, LineKey key_of(const Origin&)) {
  std::map<LineKey, Group> by_key;
  std::map<SiteId, Group*> by_site;
  for (const Span* span : spans) {
    Group*& group = by_site[span->site];
    if (!group) group = &by_key[key_of(names.origin(span->site))];
    group->push_back(span);
  }
  std::map<std::pair<std::int64_t, SiteId>, Group> ranked;
  for (auto& [key, group] : by_key) {
    const std::pair rank(-total_of(by_role(group)), std::ranges::min(group, {}, &Span::site)->site);
    ranked[rank] = std::move(group);
  }
  std::vector<Group> groups;
  for (auto each = ranked.begin(); each != ranked.end() && groups.size() < most_lines; ++each)
    groups.push_back(std::move(each->second));
  return groups;
}

std::vector<PeakLine> lines_of(const std::vector<Group>& groups, const Names& names) {
  std::vector<PeakLine> lines;
  for (const Group& group : groups) {
    PeakLine& line = lines.emplace_back(PeakLine{group[0]->site, names.origin(group[0]->site)});
    line.parts = by_role(group);
    line.bytes = total_of(line.parts);
    for (const Span* span : group) line.blocks += span->blocks;
    for (Peak::Module& module : by_module(group, names)) {
      if (std::ranges::count(line.modules, module.name) == 0) line.modules.push_back(std::move(module.name));
    }
  }
  return lines;
}

std::vector<const Span*> alive_at(Tick when, std::span<const Span> spans) {
  std::vector<const Span*> alive;
  for (const Span& span : spans) {
    if (span.is_alive(when)) alive.push_back(&span);
  }
  return alive;
}

// Each point is the highest of its stretch of the step, so the peak is among them.
std::vector<Peak::Point> course_of(const Moment& moment) {
  constexpr Tick most_points = 120;
  const std::vector<std::int64_t> totals = levels_of(moment, moment.spans);
  const Tick ticks = std::ssize(totals), points = std::min(ticks, most_points);
  std::vector<Peak::Point> course;
  for (Tick i = 0; i < points; ++i) {
    const auto top = std::max_element(totals.begin() + i * ticks / points, totals.begin() + (i + 1) * ticks / points);
    course.emplace_back(top - totals.begin(), Parts());
  }
  for (std::size_t role = 0; role < role_count; ++role) {
    const std::vector<std::int64_t> levels = levels_of(moment, moment.spans, static_cast<Role>(role));
    for (auto& [tick, parts] : course) parts[role] = levels[tick];
  }
  return course;
}

Peak peak_at(const Moment& moment, const Names& names) {
  constexpr std::size_t most_modules = 200;
  const std::vector<const Span*> alive = alive_at(moment.at, moment.spans);
  const Parts parts = by_role(alive);
  Peak peak = {.device = moment.device,
               .step = moment.step,
               .bytes = total_of(parts),
               .lines = lines_at(moment.at, moment.spans, names),
               .modules = by_module(alive, names)};
  peak.modules.resize(std::min(peak.modules.size(), most_modules));
  if (moment.end > moment.begin) peak.course = course_of(moment);
  if (!moment.has_roles) return peak;
  peak.parts = parts;
  peak.advice = advice_on(moment, names);
  return peak;
}

}  // namespace

std::vector<std::int64_t> levels_of(const Moment& moment, std::span<const Span> spans, std::optional<Role> only) {
  const Tick ticks = moment.end - moment.begin + 1;
  std::vector<std::int64_t> levels(ticks + 1);
  for (const Span& span : spans) {
    if (span.role != only.value_or(span.role) || span.died <= span.born) continue;
    levels[std::clamp(span.born, moment.begin, moment.end + 1) - moment.begin] += span.bytes;
    levels[std::clamp(span.died, moment.begin, moment.end + 1) - moment.begin] -= span.bytes;
  }
  levels.pop_back();
  std::partial_sum(levels.begin(), levels.end(), levels.begin());
  return levels;
}

std::vector<PeakLine> lines_at(Tick when, std::span<const Span> spans, const Names& names) {
  const Group alive = alive_at(when, spans);
  const std::vector<Group> groups = by_line(alive, names, own_line_of);
  std::vector<PeakLine> lines = lines_of(groups, names);
  // One line of the user's, such as `model(batch)`, may stand for a whole library.
  if (lines.empty() || 2 * lines[0].bytes <= total_of(by_role(alive))) return lines;
  std::vector<PeakLine> inside = lines_of(by_line(groups[0], names, library_line_of), names);
  if (inside.size() > 1 || inside[0].origin.library) lines[0].inside = std::move(inside);
  return lines;
}

Peaks explain(const Moments& moments, const Names& names) {
  Peaks peaks;
  if (moments.highest) peaks.highest = peak_at(*moments.highest, names);
  if (moments.most_reserved > 0) peaks.reserved = moments.most_reserved;
  if (!moments.refusal) return peaks;
  Shortage& shortage = peaks.shortage.emplace(Shortage{.alive = peak_at(*moments.refusal, names),
                                                       .asked = moments.refusal->asked,
                                                       .origin = names.origin(moments.refused_site),
                                                       .piled = moments.refusal->piled,
                                                       .was_survived = moments.was_survived});
  shortage.cached = std::max<std::int64_t>(moments.reserved - shortage.alive.bytes, 0);
  shortage.is_fragmented = is_fragmentation(shortage.asked, moments.reserved, shortage.cached, moments.unreserved);
  shortage.has_fitted = shortage.asked > 0 && peaks.highest && moments.highest->at < moments.refusal->at &&
                        peaks.highest->bytes - shortage.asked >= shortage.alive.bytes;
  return peaks;
}

Blame blame_for(const Shortage& shortage, std::int64_t kept, std::int64_t process_bytes) {
  const bool is_elsewhere = !shortage.is_fragmented && (shortage.asked == 0 || shortage.has_fitted);
  const std::int64_t all =
      std::max(shortage.alive.bytes / 10 + shortage.asked / 10, is_elsewhere ? process_bytes / 10 : 0);
  const auto adds_more = [&](const PeakAdvice& each) {
    return each.kind == PeakAdvice::Kind::batch && each.bytes > kept;
  };
  if (kept > all && std::ranges::none_of(shortage.alive.advice, adds_more)) return Blame::leak;
  return shortage.is_fragmented ? Blame::cache : is_elsewhere ? Blame::other : Blame::step;
}

}  // namespace tally::detail
