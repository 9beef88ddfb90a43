// An object that is born as a like one dies takes that one's place in its family. Otherwise a full ring that was filled
// elsewhere would look like one family that shrinks and another that leaks.
#include <algorithm>
#include <set>
#include <vector>

#include "tally/analysis/growth/census.h"

namespace tally::detail {
namespace {

// Equal but for the sizes that vary from batch to batch.
bool are_alike(const Survivor& a, const Survivor& b, unsigned varying) {
  for (std::size_t i = 0; i < a.shape.size(); ++i) {
    if (a.shape[i] != b.shape[i] && (varying >> i & 1U) == 0) return false;
  }
  return a.kind == b.kind;
}

// The arrivals from one place of birth. They are alike, so any of them stands for all.
struct Candidates {
  std::set<std::size_t> unplaced;
  unsigned varying = 0;
  std::int64_t* joined_at = nullptr;
};

}  // namespace

void Census::fill_vacancies(std::span<const Survivor> arrivals, std::span<Member> members) {
  // The object that went into a slot may itself be replaced before it is a survivor, so a vacancy waits for the next.
  constexpr std::int64_t longest_wait = 4;
  const std::int64_t born = steps_ - survivor_age;
  const auto due = std::span(vacancies_.begin(), std::ranges::upper_bound(vacancies_, born, {}, &Vacancy::step));
  if (due.empty()) return;

  std::map<std::pair<std::uint32_t, FamilyKind>, Candidates> by_site;
  for (std::size_t i = 0; i < arrivals.size(); ++i) {
    Candidates& candidates = by_site[{arrivals[i].site, arrivals[i].kind}];
    Origin& origin = origin_of(arrivals[i]);
    candidates.unplaced.insert(candidates.unplaced.end(), i);
    candidates.varying = origin.varying;
    candidates.joined_at = &origin.joined_at;
  }
  const auto place = [&](Candidates& candidates, std::size_t arrival, Vacancy& vacancy) {
    members[arrival].family = vacancy.family;
    members[arrival].predecessor = vacancy.death.object.id;
    candidates.unplaced.erase(arrival);
    vacancy.is_closed = true;
  };

  // First by an object from the same place of birth, which is all that a steady loop needs.
  std::map<std::tuple<std::int64_t, FamilyId, Survivor::Shape>, std::vector<Vacancy*>> left;
  for (Vacancy& vacancy : due) {
    const Survivor& dead = vacancy.death.object;
    if (const auto same = by_site.find({dead.site, dead.kind});
        same != by_site.end() && !same->second.unplaced.empty()) {
      place(same->second, *same->second.unplaced.begin(), vacancy);
    } else {
      // All that is older than the loop is one family, in which only the shapes tell one container from another.
      left[{vacancy.step, vacancy.family, dead.id <= last_old_id_ ? dead.shape : Survivor::Shape()}].push_back(
          &vacancy);
    }
  }

  // Then by a like one from anywhere: the one that went into its slot, or else one from where the last came.
  for (const auto& [key, group] : left) {
    const Survivor& dead = group[0]->death.object;
    std::vector<Candidates*> alike;
    std::size_t available = 0;
    for (auto& [site, candidates] : by_site) {
      if (candidates.unplaced.empty() || !are_alike(arrivals[*candidates.unplaced.begin()], dead, candidates.varying))
        continue;
      alike.push_back(&candidates);
      available += candidates.unplaced.size();
    }
    const bool was_cleared = group.size() > available + 1;  // several more died than can be replaced
    for (Vacancy* vacancy : group) {
      vacancy->is_closed = was_cleared;
      std::erase_if(alike, [](const Candidates* candidates) { return candidates->unplaced.empty(); });
      if (was_cleared || alike.empty()) continue;
      const auto stored = std::ranges::lower_bound(arrivals, vacancy->death.successor, {}, &Survivor::id);
      const std::size_t successor = stored != arrivals.end() && stored->id == vacancy->death.successor
                                        ? stored - arrivals.begin()
                                        : arrivals.size();
      Candidates& likeliest = *std::ranges::max(alike, {}, [&](const Candidates* each) {
        return std::tuple(each->unplaced.contains(successor), *each->joined_at,
                          arrivals[*each->unplaced.begin()].shape == dead.shape);
      });
      const bool is_successor = likeliest.unplaced.contains(successor);
      if (!is_successor && vacancy->expects_its_own) continue;
      place(likeliest, is_successor ? successor : *likeliest.unplaced.begin(), *vacancy);
      *likeliest.joined_at = steps_;
    }
  }
  std::erase_if(vacancies_,
                [&](const Vacancy& vacancy) { return vacancy.is_closed || born - vacancy.step >= longest_wait; });
}

}  // namespace tally::detail
