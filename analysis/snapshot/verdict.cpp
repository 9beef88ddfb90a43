#include "tally/analysis/snapshot/verdict.h"

#include <algorithm>
#include <utility>

namespace tally::detail::snapshots {
namespace {

// By more than a tenth, since batches of varying size move it a little too.
bool peak_rose_after_first_step(const Usage& usage, const Growth& growth) {
  const Level first = std::ranges::max(std::span(usage.levels).first(growth.steps[1]), {}, &Level::requested);
  return usage.peak.requested - first.requested > first.requested / 10;
}

// Whether that made memory run out, or else whether a large part of it is free but pinned.
bool is_fragmented(const Peaks& peaks, const Usage& usage) {
  if (peaks.shortage) return peaks.shortage->is_fragmented;
  constexpr std::int64_t negligible = 64 << 20;  // a few segments, as even a small model leaves partly used
  return usage.fragmented > std::max(usage.peak.reserved / 4, negligible);
}

// The holder is unknown, so these go by the look of what grows.
std::vector<LessonHint> lessons_for(const Verdict& verdict) {
  constexpr std::int64_t scalar_bytes = 64;  // a loss, or a few metrics
  const std::vector<PeakLine>& lines = verdict.growth.lines;
  std::vector<LessonHint> hints;
  if (!lines.empty() && lines[0].bytes <= scalar_bytes * lines[0].blocks) {
    hints = {{"logged-losses", "scalars pile up when losses are kept in a list"},
             {"accumulated-loss", "or when they are summed with their graphs"}};
  } else if (lines.size() > 1) {
    hints = {{"hidden-state", "several lines grow when a graph is carried from step to step"},
             {"eval-with-grad", "or when outputs are kept with their graphs"}};
  } else if (lines.size() == 1) {
    hints = {{"hook-pile-up", "one line grows when a list or a hook keeps its results"},
             {"pinned-view", "or when a small view of each is kept"}};
  } else if (verdict.judged() && peak_rose_after_first_step(verdict.usage, verdict.growth)) {
    hints.push_back({"warm-up", "a higher peak after the first step is no leak"});
  }
  if (is_fragmented(verdict.peaks, verdict.usage)) hints.push_back({"fragmentation", "much is free but in pieces"});
  return hints;
}

}  // namespace

Verdict judge(const DeviceHistory& device, const Sites& sites, const VerdictOptions& options) {
  Verdict verdict = {.device = device,
                     .sites = sites,
                     .limit = options.limit,
                     .settings = options.settings,
                     .lifetimes = lifetimes_of(device)};
  const std::span<const Lifetime> lifetimes = verdict.lifetimes;
  verdict.complete = is_complete(device, lifetimes);
  verdict.ran_out = fatal_oom(device).has_value();
  verdict.unknown_events = std::ranges::count(device.events, Action::other, &Event::action);
  verdict.usage = usage_of(device, lifetimes, sites);
  if (verdict.complete) verdict.growth = growth_of(device, lifetimes, sites);
  verdict.peaks = peaks_of(device, lifetimes, sites, verdict.usage, verdict.growth.steps);
  std::int64_t kept = 0;
  for (const PeakLine& line : verdict.growth.lines) kept += line.bytes;
  if (verdict.peaks.shortage) verdict.blame = blame_for(*verdict.peaks.shortage, kept);
  verdict.lessons = lessons_for(verdict);

  // An idle device fits any limit, and a request that failed can be tried on the end state alone.
  if (options.replay && verdict.is_end_state() && !verdict.is_idle() && !verdict.ran_out)
    verdict.replay_declined = "there is no trace, only an end state";
  if (options.replay && !verdict.replay_declined) verdict.replays = replays_of(verdict);
  return verdict;
}

std::vector<Verdict> judge(const Snapshot& snapshot, const Sites& sites, const VerdictOptions& options) {
  std::vector<Verdict> verdicts;
  verdicts.reserve(snapshot.devices.size());
  for (const DeviceHistory& device : snapshot.devices) verdicts.push_back(judge(device, sites, options));
  return verdicts;
}

}  // namespace tally::detail::snapshots
