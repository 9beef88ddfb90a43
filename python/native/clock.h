// Finds a script's steps among its events. An event is known by its kind and its call stack, and one of them leads:
// each time that it comes round, a step has ended.
#pragma once

#include <algorithm>
#include <cstdint>
#include <unordered_map>

namespace tally::python {

// Each marks steps better than those before it. These are the values of tallygrad.clocks.Event.
enum class Event : std::uint8_t { loop, task, module, batch, backward, fetch, manual };

class Clock {
 public:
  // Whether this event ends a step.
  bool tick(Event kind, std::uint64_t key) {
    // Another event takes the lead once the leader is overdue, as when validation follows training. A leader that has
    // had whole steps knows what comes within one, and can tell a new phase from its third batch.
    constexpr std::int64_t at_first = 8, once_known = 2, patience = 3;
    constexpr std::size_t most_keys = 10'000;
    if (others_.size() > most_keys) others_.clear();
    Count& count = others_[key];
    const bool repeats = count.since_step > 0;
    if (count.since_step != steps_ + 1) {
      // What has been seen inside a whole step of the leader is no sign that it has stopped.
      count = {steps_ + 1, 0, count.since_step > lead_began_ ? std::max(count.most, count.ticks) : 0};
    }
    ++count.ticks;
    const bool is_better = kind > kind_ && (repeats || kind >= Event::backward);
    const std::int64_t least = steps_ == 0 ? 1 : steps_ > lead_began_ + 1 ? once_known : at_first;
    if (key != leader_ && !is_better && count.ticks <= std::max(least, patience * count.most)) return false;
    if (key != leader_) lead_began_ = steps_ + 1;
    leader_ = key;
    kind_ = kind;
    ++steps_;
    return true;
  }

  Event kind() const { return kind_; }

 private:
  struct Count {
    std::int64_t since_step = 0, ticks = 0, most = 0;
  };
  std::unordered_map<std::uint64_t, Count> others_;
  std::uint64_t leader_ = 0;
  Event kind_ = Event::loop;
  std::int64_t steps_ = 0, lead_began_ = 0;
};

}  // namespace tally::python
