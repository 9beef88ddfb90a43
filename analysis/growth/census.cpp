#include "tally/analysis/growth/census.h"

#include <algorithm>
#include <utility>

namespace tally::detail {

namespace {

// Survivors of this many steps, which with the young ones is about seven steps' worth, are a pile.
constexpr std::int64_t fewest_in_a_pile = 4;

}  // namespace

std::span<const FamilyId> Census::step(std::span<const Survivor> arrivals, std::span<const Death> deaths,
                                       std::span<const Swelling> swellings) {
  ++steps_;
  changed_.clear();
  for (const Death& death : deaths) bury(death);
  if (2 * dead_members_ > members_.size()) {
    std::erase_if(members_, [](const Member& member) { return member.is_dead; });
    dead_members_ = 0;
  }
  admit(arrivals);
  for (const Swelling& swelling : swellings) {
    const FamilyId id = origin_of({.kind = FamilyKind::swelling, .is_plain = true, .site = swelling.site}).family;
    if (families_[id].count != swelling.bytes) change(id).count = swelling.bytes;
  }
  for (const auto& [id, due] : delayed_) {
    if (due == steps_) --change(id).delayed;
  }
  std::erase_if(delayed_, [&](const auto& each) { return each.second == steps_; });
  for (const FamilyId id : changed_) record(id);
  return changed_;
}

std::optional<FamilyId> Census::swelling_at(std::uint32_t site) const {
  const auto found = origins_.find(OriginKey{site, FamilyKind::swelling, true});
  return found == origins_.end() ? std::nullopt : std::optional(found->second.family);
}

Census::Origin& Census::origin_of(const Survivor& object) {
  const auto next = static_cast<FamilyId>(families_.size());
  const auto [entry, added] =
      origins_.try_emplace({object.site, object.kind, object.is_plain}, Origin{next, object.shape});
  if (added) {
    families_.emplace_back(Family{object.kind, object.is_plain}).floor.add(0, 0);
    changes_.emplace_back();
  }
  return entry->second;
}

Family& Census::change(FamilyId id) {
  if (!std::exchange(changes_[id].listed, true)) changed_.push_back(id);
  return families_[id];
}

void Census::bury(const Death& death) {
  FamilyId id = 0;
  bool expects_its_own = false;
  if (death.object.id <= last_old_id_) {
    id = origin_of({.kind = death.object.kind, .is_plain = death.object.is_plain}).family;
  } else {
    const auto member = std::ranges::lower_bound(members_, death.object.id, {}, &Member::id);
    if (member == members_.end() || member->id != death.object.id) return;  // another thread's, dead as it arrived
    member->is_dead = true;
    ++dead_members_;
    id = member->family;
    Origin& origin = origin_of({.kind = death.object.kind, .is_plain = member->is_plain, .site = death.object.site});
    origin.has_lost = true;
    expects_its_own = origin.has_resumed;
    families_[id].longest_life = std::max(families_[id].longest_life, steps_ - member->born);
  }
  --change(id).count;
  ++changes_[id].deaths;
  changes_[id].used |= death.was_used;
  vacancies_.push_back({death, id, steps_, expects_its_own});
}

void Census::admit(std::span<const Survivor> arrivals) {
  for (const Survivor& object : arrivals) {
    Origin& origin = origin_of(object);
    for (std::size_t i = 0; i < object.shape.size(); ++i)
      origin.varying |= unsigned{object.shape[i] != origin.shape[i]} << i;
    origin.has_resumed |= origin.has_lost;
    members_.push_back({object.id, steps_ - survivor_age, origin.family, object.is_plain});
  }
  const std::span<Member> added = std::span(members_).last(arrivals.size());
  fill_vacancies(arrivals, added);
  for (std::size_t i = 0; i < added.size(); ++i) {
    Family& family = change(added[i].family);
    ++changes_[added[i].family].births;
    ++family.count;
    ++family.arrivals;
    family.arrived_bytes += arrivals[i].bytes;
  }
}

void Census::record(FamilyId id) {
  Family& family = families_[id];
  const auto [listed, used, births, deaths] = std::exchange(changes_[id], {});
  if (births > 0) family.last_births = births;
  // A birth counts late, so a queue that gains several and loses one would seem to fall each time.
  if (deaths == 1 && !used && family.last_births > 1) {
    ++family.delayed;
    delayed_.emplace_back(id, steps_ + survivor_age);
  }
  const Floor::Release release = family.floor.add(steps_, family.count + family.delayed);
  if (release.rises < (used ? 1 : fewest_in_a_pile)) return;
  Floor::Release& longest = used ? family.used_pile : family.unused_pile;
  if (release.steps >= longest.steps) longest = release;
  if (!used) family.unused_pile_step = steps_;
}

}  // namespace tally::detail
