#include "tally/analysis/balance/recording.h"

#include <algorithm>

#include "tally/analysis/growth/judge.h"

namespace tally::detail {

Tally& Tally::operator+=(const Tally& other) {
  for (const auto field : tally_fields) this->*field += other.*field;
  return *this;
}

Tally Holder::at(std::int64_t step) const {
  const auto next = std::ranges::upper_bound(points, step, {}, &Point::step);
  return next == points.begin() ? Tally() : std::prev(next)->tally;
}

HolderId Recording::add(Holder holder) {
  const auto id = static_cast<HolderId>(holders.size());
  if (holder.parent != no_holder) holders[holder.parent].children.push_back(id);
  const auto has_scope = [&](const Look& look) { return look.is_whole || !holder.is_far; };
  if (const auto before = std::find_if(looks.rbegin(), looks.rend(), has_scope); before != looks.rend())
    holder.points.push_back({before->step, {}});
  holders.push_back(std::move(holder));
  return id;
}

void Recording::add(const Look& look, Tallies tallies) {
  const auto set = [&](Holder& holder, const Tally& tally) {
    if (holder.points.empty() || holder.points.back().tally != tally) holder.points.push_back({look.step, tally});
  };
  std::vector<bool> is_listed(holders.size());
  for (const auto& [id, tally] : tallies) {
    set(holders[id], tally);
    is_listed[id] = true;
  }
  for (HolderId id = 0; id < holders.size(); ++id) {
    if (!is_listed[id] && (look.is_whole || !holders[id].is_far)) set(holders[id], {});
  }
  looks.push_back(look);
}

void Recording::drop_last_look() {
  for (Holder& holder : holders) {
    if (!holder.points.empty() && holder.points.back().step == looks.back().step) holder.points.pop_back();
  }
  looks.pop_back();
}

Tally Recording::all_under(HolderId id, std::int64_t step) const {
  Tally sum = holders[id].at(step);
  for (const HolderId child : holders[id].children) sum += all_under(child, step);
  return sum;
}

std::int64_t Recording::warmup() const { return std::min<std::int64_t>(default_warmup(steps), 10); }

}  // namespace tally::detail
