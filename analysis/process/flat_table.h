// A hash table in one array. A step's arithmetic empties the processor's caches, so each pointer that a look-up follows
// is a miss, and the standard's tables follow three.
#pragma once

#include <bit>
#include <cstdint>
#include <memory_resource>
#include <optional>
#include <utility>
#include <vector>

namespace tally::detail {

// One key from two.
inline std::uint64_t mixed(std::uint64_t key, std::uint64_t more) {
  constexpr std::uint64_t odd = 0x9e3779b97f4a7c15;
  return std::rotl((key ^ more) * odd, 29);
}

template <class Value>
class FlatTable {
 public:
  struct Entry {
    std::uint64_t key = 0;  // 0 if it is free
    Value value = {};
  };

  explicit FlatTable(std::pmr::memory_resource* memory) : entries_(first_size, memory) {}

  // The pointer lasts until the next change.
  const Value* find(std::uint64_t key) const {
    const Entry& entry = entries_[place_of(key)];
    return entry.key != 0 ? &entry.value : nullptr;
  }

  Value* find(std::uint64_t key) { return const_cast<Value*>(std::as_const(*this).find(key)); }

  void set(std::uint64_t key, Value value) {
    if (4 * size_ >= 3 * entries_.size()) {
      std::pmr::vector<Entry> old(2 * entries_.size(), entries_.get_allocator());
      old.swap(entries_);
      for (const Entry& each : old) {
        if (each.key != 0) entries_[place_of(each.key)] = each;
      }
    }
    Entry& entry = entries_[place_of(key)];
    size_ += entry.key == 0;
    entry = {key, value};
  }

  // Later entries move up into the gap, if that is no further from their homes.
  std::optional<Value> erase(std::uint64_t key) {
    std::size_t gap = place_of(key);
    if (entries_[gap].key == 0) return {};
    const Value erased = entries_[gap].value;
    for (std::size_t at = wrapped(gap + 1); entries_[at].key != 0; at = wrapped(at + 1)) {
      if (wrapped(at - home_of(entries_[at].key)) >= wrapped(at - gap)) entries_[std::exchange(gap, at)] = entries_[at];
    }
    entries_[gap] = {};
    --size_;
    return erased;
  }

  std::size_t size() const { return size_; }
  const std::pmr::vector<Entry>& entries() const { return entries_; }

 private:
  static constexpr std::size_t first_size = 64;

  std::size_t wrapped(std::size_t place) const { return place & (entries_.size() - 1); }
  std::size_t home_of(std::uint64_t key) const {
    constexpr std::uint64_t golden = 0x9e3779b97f4a7c15;
    return key * golden >> (std::countl_zero(entries_.size()) + 1);
  }
  std::size_t place_of(std::uint64_t key) const {
    std::size_t at = home_of(key);
    while (entries_[at].key != key && entries_[at].key != 0) at = wrapped(at + 1);
    return at;
  }

  std::pmr::vector<Entry> entries_;
  std::size_t size_ = 0;
};

}  // namespace tally::detail
