// The compiler's unwinder takes microseconds. But a loop meets the same few stacks again and again, and a function's
// frame has the same size each time. So we remember where on the stack the unwinder found each return address, and next
// time only compare those words. Under alloca() a stale word could match, which at worst names the wrong caller.
#include "tally/analysis/collect/unwind.h"

#include <pthread.h>

#include <algorithm>
#include <bit>
#include <map>
#include <mutex>
#include <utility>

#include "tally/engine/core/registry.h"
#include "tally/engine/core/spin_lock.h"

namespace tally::detail {
namespace {

struct ReturnSlot {
  const std::uintptr_t* place;
  std::uintptr_t address;
};

struct Walk {
  std::array<ReturnSlot, std::tuple_size_v<Addresses>> slots = {};
  std::size_t depth = 0;
};

// Stacks that were taken at one stack pointer form a tree. Where a known stack turns out to differ, the word that was
// found there leads to the next one to try.
struct KnownStack {
  std::uint64_t key = 0;  // 0 in an empty entry
  StackId id = 0;
  std::uint32_t first = 0, end = 0;  // in Stacks::slots: the frames after those that led here
};

struct Stacks {
  static constexpr std::size_t most_known = 1 << 15;  // recursion makes any number, so then we start again

  // Open addressing, at most half full.
  KnownStack& entry(std::uint64_t key) {
    std::size_t at = key >> 32;
    while (known[at &= known.size() - 1].key != 0 && known[at].key != key) ++at;
    return known[at];
  }
  void remember(std::uint64_t key, StackId id, const Walk& walk, std::size_t from);

  SpinLock lock;
  std::map<Addresses, StackId, std::less<>, Tallied<std::pair<const Addresses, StackId>>> ids;
  Vector<const Addresses*> by_id = {nullptr};
  Vector<KnownStack> known = Vector<KnownStack>(256);
  std::size_t known_count = 0;
  Vector<ReturnSlot> slots;
};

Stacks& stacks() {
  static auto& all = *new Stacks;
  // Any thread that allocates may have had the lock, and a child does not get that thread.
  [[maybe_unused]] static const int forks = pthread_atfork(nullptr, nullptr, [] { all.lock.unlock(); });
  return all;
}

std::uint64_t next_key(std::uint64_t key, std::uintptr_t word) {
  constexpr std::uint64_t golden_ratio = 0x9e3779b97f4a7c15;
  return (std::rotl(key, 29) ^ word) * golden_ratio | 1;
}

// Return addresses are no variables, so a sanitizer has nothing to say about them.
__attribute__((no_sanitize("address", "thread"))) std::uintptr_t word_at(const std::uintptr_t* place) { return *place; }

void Stacks::remember(std::uint64_t key, StackId id, const Walk& walk, std::size_t from) {
  // Where a call keeps its return address elsewhere, as on Arm or in a signal handler, every stack is unwound.
  for (std::size_t i = 0; i < walk.depth; ++i) {
    if (word_at(walk.slots[i].place) != walk.slots[i].address) return;
  }
  if (known_count == most_known) {
    known.assign(known.size(), {});
    slots.clear();
    known_count = 0;
    return;
  }
  if (2 * ++known_count > known.size()) {
    for (const KnownStack& old : std::exchange(known, Vector<KnownStack>(2 * known.size()))) {
      if (old.key != 0) entry(old.key) = old;
    }
  }
  const auto first = static_cast<std::uint32_t>(slots.size());
  for (std::size_t i = from; i < walk.depth; ++i) slots.push_back(walk.slots[i]);
  entry(key) = {key, id, first, static_cast<std::uint32_t>(slots.size())};
}

// A recursive model reaches one line by countless stacks, which would each be a family of their own. So the frames
// between two visits to one return address are left out.
Addresses without_recursion(const Walk& walk) {
  Addresses addresses = {};
  auto* end = addresses.begin();
  for (std::size_t i = 0; i < walk.depth; ++i) {
    end = std::find(addresses.begin(), end, walk.slots[i].address);
    *end++ = walk.slots[i].address;
  }
  std::fill(end, addresses.end(), 0);
  return addresses;
}

[[gnu::noinline]] StackId unwind(const void* start, std::uint64_t key, std::size_t compared) {
  Walk walk;
  for_each_return([&](std::uintptr_t address, const std::uintptr_t* place) {
    // Frames below `start` are the unwinder's own.
    if (std::less<const void*>()(start, place)) walk.slots[walk.depth++] = {place, address};
    return walk.depth < walk.slots.size();
  });
  const Addresses addresses = without_recursion(walk);

  Stacks& all = stacks();
  const std::lock_guard guard(all.lock);
  const auto [entry, added] = all.ids.try_emplace(addresses, static_cast<StackId>(all.by_id.size()));
  if (added) all.by_id.push_back(&entry->first);
  if (all.entry(key).key == 0) all.remember(key, entry->second, walk, compared);
  return entry->second;
}

}  // namespace

[[gnu::noinline]] StackId capture_stack() {
  const void* start = __builtin_frame_address(0);
  std::uint64_t key = next_key(0, reinterpret_cast<std::uintptr_t>(start));
  std::size_t compared = 0;
  {
    Stacks& all = stacks();
    const std::lock_guard guard(all.lock);
    for (const KnownStack* known = &all.entry(key); known->key != 0; known = &all.entry(key)) {
      // A word is read only once all before it have matched, so it lies in a frame that is really there.
      std::uint32_t at = known->first;
      while (at < known->end && word_at(all.slots[at].place) == all.slots[at].address) ++at;
      if (at == known->end) return known->id;
      compared += at - known->first + 1;
      key = next_key(key + compared, word_at(all.slots[at].place));
    }
  }
  return unwind(start, key, compared);
}

Addresses addresses_of(StackId stack) {
  Stacks& all = stacks();
  const std::lock_guard guard(all.lock);
  return *all.by_id[stack];
}

}  // namespace tally::detail
