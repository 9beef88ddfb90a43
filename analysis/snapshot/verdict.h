// The verdict on a snapshot, as data. verdict_text.h, verdict_json.h and verdict_page.h present it.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "tally/analysis/snapshot/analysis.h"
#include "tally/analysis/snapshot/replay.h"

namespace tally::detail::snapshots {

struct VerdictOptions {
  bool replay = false;
  std::optional<std::int64_t> limit = {};          // a capacity to replay within as well; it needs `replay`
  std::optional<AllocatorSettings> settings = {};  // and others than the recorded ones
};

struct LessonHint {
  const char* name;  // in docs/lessons.md
  const char* reason;
};

// All that is known of one device. The snapshot and its sites must outlive it.
struct Verdict {
  const DeviceHistory& device;
  const Sites& sites;
  std::optional<std::int64_t> limit = {};
  std::optional<AllocatorSettings> settings = {};

  std::vector<Lifetime> lifetimes = {};
  bool complete = false;
  bool ran_out = false;             // of memory, and did not recover
  std::int64_t unknown_events = 0;  // of kinds that we pass over
  Usage usage = {};
  Peaks peaks = {};
  Blame blame = Blame::step;  // if memory ran out
  Growth growth = {};         // not judged if the trace is incomplete

  const char* replay_declined = nullptr;  // why there is no replay, though one was asked for
  std::optional<Replays> replays = {};
  std::vector<LessonHint> lessons = {};  // the likeliest first

  // The trace has one event at most, or none that moved memory.
  bool is_end_state() const { return device.events.size() <= 1 || unknown_events == std::ssize(device.events); }
  bool is_idle() const { return device.segments.empty() && unknown_events == std::ssize(device.events); }
  bool judged() const { return !growth.steps.empty() && !growth.is_in_doubt(); }
  bool grows() const { return !growth.lines.empty(); }
};

Verdict judge(const DeviceHistory& device, const Sites& sites, const VerdictOptions& options = {});
// One for each device.
std::vector<Verdict> judge(const Snapshot& snapshot, const Sites& sites, const VerdictOptions& options = {});

}  // namespace tally::detail::snapshots
