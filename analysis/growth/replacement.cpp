// An object that is born as a like one dies takes that one's place in its family. Otherwise a full ring that was filled
// elsewhere would look like one family that shrinks and another that leaks.
#include <algorithm>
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

}  // namespace

void Census::fill_vacancies(std::span<const Survivor> arrivals, std::span<Member> members) {
  // The object that went into a slot may itself be replaced before it is a survivor, so a vacancy waits for the next.
  constexpr std::int64_t longest_wait = 4;
  const std::int64_t born = steps_ - survivor_age;
  const auto due = std::span(vacancies_.begin(), std::ranges::upper_bound(vacancies_, born, {}, &Vacancy::step));
  if (due.empty()) return;

  std::multimap<std::pair<std::uint32_t, FamilyKind>, std::size_t> unplaced;  // by place of birth
  for (std::size_t i = 0; i < arrivals.size(); ++i) unplaced.insert({{arrivals[i].site, arrivals[i].kind}, i});

  // First by an object from the same place of birth, which is all that a steady loop needs.
  std::map<std::tuple<std::int64_t, FamilyId, Survivor::Shape>, std::vector<Vacancy*>> left;
  for (Vacancy& vacancy : due) {
    const Survivor& dead = vacancy.death.object;
    if (const auto same = unplaced.extract({dead.site, dead.kind})) {
      members[same.mapped()].family = vacancy.family;
      vacancy.is_closed = true;
    } else {
      // All that is older than the loop is one family, in which only the shapes tell one container from another.
      left[{vacancy.step, vacancy.family, dead.id <= last_old_id_ ? dead.shape : Survivor::Shape()}].push_back(
          &vacancy);
    }
  }

  // Then by a like one from anywhere: the one that went into its slot, or else one from where the last came.
  const auto likelihood = [&](const Vacancy& vacancy, const Survivor& object) {
    const Origin& origin = origin_of(object);
    const bool is_successor = object.id == vacancy.death.successor;
    const bool qualifies =
        are_alike(object, vacancy.death.object, origin.varying) && (is_successor || !vacancy.expects_its_own);
    return std::tuple(qualifies, is_successor, origin.joined_at, object.shape == vacancy.death.object.shape);
  };
  for (const auto& [key, group] : left) {
    const auto of = [&](const Vacancy& vacancy) {
      return [&](const auto& entry) { return likelihood(vacancy, arrivals[entry.second]); };
    };
    const auto is_like_the_first = [&, &first = group[0]->death.object](const auto& entry) {
      return are_alike(arrivals[entry.second], first, origin_of(arrivals[entry.second]).varying);
    };
    // Where several more died than can be replaced, a container was cleared.
    const bool was_cleared = std::ssize(group) > std::ranges::count_if(unplaced, is_like_the_first) + 1;
    for (Vacancy* vacancy : group) {
      vacancy->is_closed = was_cleared;
      if (was_cleared || unplaced.empty()) continue;
      const auto likeliest = std::ranges::max_element(unplaced, {}, of(*vacancy));
      if (!std::get<0>(of(*vacancy)(*likeliest))) continue;
      members[likeliest->second].family = vacancy->family;
      origin_of(arrivals[likeliest->second]).joined_at = steps_;
      vacancy->is_closed = true;
      unplaced.erase(likeliest);
    }
  }
  std::erase_if(vacancies_,
                [&](const Vacancy& vacancy) { return vacancy.is_closed || born - vacancy.step >= longest_wait; });
}

}  // namespace tally::detail
