#include "tally/analysis/collect/lineage.h"

#include <algorithm>
#include <utility>

namespace tally::detail {

Ancestor Lineages::of_earlier_step(const Storage& storage, StackId holder) const {
  const auto bytes = static_cast<std::int64_t>(storage.owned_bytes());
  const StackId site = birthplace(storage);
  Ancestor ancestor = {&storage, bytes, bytes, {site, 0}, site, holder};
  const auto own = lineages_.find(&storage);
  if (own == lineages_.end()) return ancestor;
  ancestor.sites[1] = own->second.ancestor.sites[0];
  if (own->second.swells) {
    ancestor.first_bytes = own->second.ancestor.first_bytes;
    ancestor.family = own->second.ancestor.family;
  }
  return ancestor;
}

Ancestor Lineages::of_this_step(const Storage& storage) const {
  const auto own = lineages_.find(&storage);
  return own == lineages_.end() ? Ancestor() : own->second.ancestor;
}

void Lineages::derive(const Storage& storage, const Ancestor& ancestor) {
  const auto bytes = static_cast<std::int64_t>(storage.owned_bytes());
  if (bytes < ancestor.bytes) return;
  Lineage& lineage = lineages_[&storage];
  if (lineage.ancestor.bytes > ancestor.bytes) return;
  set_flag(storage, Flag::has_lineage);
  count(lineage, 0);
  lineage = {ancestor, bytes > ancestor.first_bytes && std::ranges::count(ancestor.sites, birthplace(storage)) > 0};
  if (!lineage.swells) return;
  set_blamed_site(storage, ancestor.holder);
  count(lineage, bytes - ancestor.first_bytes);
  // If the ancestor is kept as well, it is a survivor like any other.
  const auto superseded = lineages_.find(ancestor.storage);
  if (superseded != lineages_.end() && superseded->second.counted == ancestor.bytes - ancestor.first_bytes &&
      superseded->first != &storage)
    count(superseded->second, 0);
}

void Lineages::forget(const Storage& storage) {
  if (auto own = lineages_.extract(&storage)) count(own.mapped(), 0);
}

std::optional<StackId> Lineages::family_of(const Storage& storage) const {
  const auto own = lineages_.find(&storage);
  return own != lineages_.end() && own->second.counted > 0 ? std::optional(own->second.ancestor.family) : std::nullopt;
}

void Lineages::count(Lineage& lineage, std::int64_t bytes) {
  if (bytes == lineage.counted) return;
  auto gain = std::ranges::find(gains_, lineage.ancestor.family, &Census::Swelling::site);
  if (gain == gains_.end()) gain = gains_.insert(gain, {lineage.ancestor.family, 0});
  gain->bytes += bytes - std::exchange(lineage.counted, bytes);
}

}  // namespace tally::detail
