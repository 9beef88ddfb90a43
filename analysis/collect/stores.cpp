#include "tally/analysis/collect/stores.h"

#include <algorithm>

namespace tally::detail {

void StoreTable::set(const Event& event) {
  const Object* target = event.handle.object();
  const auto found = event.source ? records_.find(event.source) : records_.end();
  const bool inherits = found != records_.end(), moved = event.moved && inherits;
  if (!event.stack && !inherits) return forget(event.handle);

  Record& record = place_record(event.handle, found, moved);
  record.hook = 0;
  record.local = !event.stack;
  if (record.local) return;
  // These read the source's fields, so they come first.
  record.carried = carried_by(record);
  if (record.stack != event.stack) record.earlier = site_of(record);  // a vector moves it each time that it doubles
  record.moved_from = !record.contained || !moved ? 0 : record.moved_from ? record.moved_from : record.stack;
  if (!moved || !record.contained) record.newest = Registry::last_serial();
  if (!moved) record.made_at = event.stack;
  if (!record.contained) record.first = event.stack;
  if (!inherits && event.target_is_new) record.first_step = step_;
  record.target = target->serial();
  record.order = ++order_;
  record.step = step_;
  record.stack = event.stack;
  record.contained |= !event.is_on_a_stack;

  if (!event.moved || record.first_step < 0) return;
  if (moved_.size() <= event.stack) moved_.resize(event.stack + 1);
  MovedAges& ages = moved_[event.stack];
  ages.youngest = std::min(ages.youngest, step_ - record.first_step);
  ages.oldest = std::max(ages.oldest, step_ - record.first_step);
}

// The handle's record, as a copy of its source's if there is one. Entries are used again, since a step makes and drops
// many.
StoreTable::Record& StoreTable::place_record(const Handle& handle, Records::iterator source, bool moved) {
  static const Record blank;
  const Record& inherited = source == records_.end() ? blank : source->second;
  Records::node_type entry = moved ? records_.extract(source) : take_spare();
  if (!entry) return records_[&handle] = inherited;
  if (!moved) entry.mapped() = inherited;
  entry.key() = &handle;
  auto inserted = records_.insert(std::move(entry));
  if (!inserted.inserted) inserted.position->second = inserted.node.mapped();
  keep_spare(std::move(inserted.node));
  return inserted.position->second;
}

StoreTable::Records::node_type StoreTable::take_spare() {
  return spare_count_ > 0 ? std::move(spares_[--spare_count_]) : Records::node_type();
}

void StoreTable::keep_spare(Records::node_type entry) {
  if (entry && spare_count_ < spares_.size()) spares_[spare_count_++] = std::move(entry);
}

void StoreTable::give_to_hook(const Handle& handle, const Object& hook) {
  const auto found = records_.find(&handle);
  if (found != records_.end() && found->second.target != hook.serial()) found->second.hook = hook.serial();
}

StackId StoreTable::site_of(const Record& record) const {
  for (const StackId stack : {record.stack, record.earlier}) {
    if (stack && (stack >= moved_.size() || !moved_[stack].are_mixed())) return stack;
  }
  return record.first;
}

StackId StoreTable::carried_by(const Handle& handle) const {
  const auto found = records_.find(&handle);
  return found == records_.end() ? 0 : carried_by(found->second);
}

std::vector<Store> StoreTable::stores() const {
  std::vector<Store> stores;
  stores.reserve(records_.size());
  for (const auto& [handle, record] : records_) {
    stores.push_back({reinterpret_cast<std::uintptr_t>(handle), record.target, record.hook, record.order, record.newest,
                      record.local ? 0 : site_of(record), record.made_at, record.moved_from});
  }
  return stores;
}

}  // namespace tally::detail
