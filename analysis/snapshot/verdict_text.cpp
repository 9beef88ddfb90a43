#include "tally/analysis/snapshot/verdict_text.h"

#include <algorithm>

#include "tally/analysis/holder/source.h"
#include "tally/analysis/report/peak_text.h"
#include "tally/analysis/snapshot/replay_report.h"
#include "tally/engine/core/bytes.h"
#include "tally/engine/core/fail.h"

namespace tally::detail::snapshots {
namespace {

void add_lines(TextRows& rows, std::span<const PeakLine> lines) {
  constexpr std::size_t most = 5;
  for (const PeakLine& line : lines.first(std::min(lines.size(), most))) {
    const bool grows = line.bytes_per_step > 0;
    const std::string amount = grows ? format_bytes(line.bytes_per_step) + " a step" : format_bytes(line.bytes);
    rows.push_back({"", text("{:>9} in {:<11} {}", amount, with_noun(line.blocks, "block"), place_of(line.origin))});
    for (std::size_t i = 1; grows && i < line.origin.frames.size(); ++i)
      rows.push_back({"", "    called from " + short_name(line.origin.frames[i].place)});
  }
  if (lines.size() > most) rows.push_back({"", "and " + with_noun(std::ssize(lines) - most, "more line")});
}

std::string trace_words(const Verdict& verdict) {
  if (verdict.device.events.empty()) return "none, so the peak is only what was live at the end";
  if (verdict.is_end_state()) {
    return text("only {}, so this is an end state, and the peak is only what was live at the end",
                with_noun(std::ssize(verdict.device.events), "event"));
  }
  const std::int64_t before = verdict.usage.levels[0].requested;
  return text("{}{}, starting {}", with_noun(std::ssize(verdict.device.events), "event"),
              verdict.unknown_events ? text(" ({} of other kinds passed over)", verdict.unknown_events) : "",
              before > 0 ? text("with {} already live", format_bytes(before)) : "empty");
}

void add_trace(TextRows& rows, const Verdict& verdict) {
  rows.push_back({"trace", trace_words(verdict)});
  if (verdict.complete) return;
  rows.push_back({"", "It does not lead to the final blocks, so the peak may be wrong. Record without skip_actions,"});
  rows.push_back({"", "and dump before the recording stops."});
}

void add_final_state(TextRows& rows, const DeviceHistory& device, const Usage& usage) {
  if (device.segments.empty() && usage.levels.back().requested > 0) {
    rows.push_back({"end", "unknown: the file lists no segments, so reserved bytes may be too low"});
    return;
  }
  rows.push_back({"end", text("{} reserved: {} live, {} of rounding and {} cached", format_bytes(usage.reserved),
                              format_bytes(usage.live), format_bytes(usage.reserved - usage.live - usage.cached),
                              format_bytes(usage.cached))});
  if (device.segments.empty()) return;
  if (device.expandable) {
    rows.push_back({"cache", "expandable segments: empty_cache() can return every wholly free page"});
  } else {
    rows.push_back({"cache", text("{} is fragmented, in segments that are partly in use; the largest free block is {}",
                                  format_bytes(usage.fragmented), format_bytes(usage.largest_free_block))});
  }
}

void add_why_unjudged(TextRows& rows, const Verdict& verdict) {
  if (verdict.is_end_state()) {
    rows.push_back(
        {"growth", "cannot tell from an end state. _record_memory_history(True) keeps only the last event,"});
    rows.push_back({"", "and so does enabled=\"state\". To record more, call"});
  } else if (const auto& doubt = verdict.growth.doubted; doubt && doubt->stack == 0) {
    rows.push_back(
        {"growth",
         text("cannot tell: one size repeats {} times, but with no call stacks those may be layers.", doubt->turns)});
    rows.push_back({"", "To record the stacks, call"});
  } else if (doubt) {
    rows.push_back({"growth", text("cannot tell: an allocation from {} repeats {} times,",
                                   place_of(verdict.sites.origin(doubt->stack)), doubt->turns)});
    rows.push_back(
        {"", "but those may be the layers of one forward call. If they are steps, record more of them: call"});
  } else {
    rows.push_back(
        {"growth", text("cannot tell: that takes {} repeated steps, and the trace shows fewer. To record enough, call",
                        Growth::fewest_steps)});
  }
  rows.push_back({"", "torch.cuda.memory._record_memory_history(max_entries=1_000_000) before the loop, and"});
  rows.push_back({"", "torch.cuda.memory._dump_snapshot(\"snapshot.pickle\") inside it after 12 steps or more"});
}

void add_growth(TextRows& rows, const Verdict& verdict) {
  const Growth& growth = verdict.growth;
  const std::size_t steps = growth.steps.size();
  if (steps == 0) {
    if (verdict.complete) add_why_unjudged(rows, verdict);
    return;
  }
  if (verdict.grows()) {
    rows.push_back({"growth", text("over {} steps, blocks keep adding up from", steps)});
    add_lines(rows, growth.lines);
    rows.push_back({"", "A snapshot shows who allocated a block, not who holds it: see where those results go."});
  } else if (verdict.judged()) {
    rows.push_back({"growth", text("none over {} steps; a leak that keeps no tensor would not show", steps)});
  } else if (growth.released.empty()) {
    rows.push_back(
        {"growth", text("cannot tell: over {} steps, memory rose only a few times, and stayed, from", steps)});
    add_lines(rows, growth.rising);
    rows.push_back({"", "That may be chance or a leak. Record three times as many steps."});
  } else {
    rows.push_back({"growth", text("over {} steps, blocks added up from", steps)});
    add_lines(rows, growth.released);
    rows.push_back({"", "They were freed when the loop ended. Unless its length is bounded, that is a leak."});
  }
  if (growth.by_optimizer) {
    rows.push_back({"steps", "counted at the optimizer's step()"});
  } else if (const std::uint32_t stack = verdict.device.events[growth.steps[0]].stack) {
    rows.push_back({"steps", "counted at " + place_of(verdict.sites.origin(stack))});
  }
}

std::string growth_words(const Verdict& verdict) {
  double rate = 0;
  for (const PeakLine& total : verdict.growth.lines) rate += total.bytes_per_step;
  if (rate > 0) return text("GROWS by {} a step", format_bytes(rate));
  if (!verdict.complete) return "the trace is incomplete, so growth is not judged";
  if (verdict.device.events.empty()) return "no trace to judge growth by";
  if (verdict.is_end_state()) return "an end state, with no history to judge growth by";
  if (!verdict.growth.released.empty()) return "grew until the loop ended, and was freed before the dump";
  return verdict.judged() ? "flat" : "too few steps to judge growth";
}

}  // namespace

std::string headline_of(const Verdict& verdict) {
  if (!verdict.peaks.shortage) return growth_words(verdict);
  const GrowthVerdict growth = verdict.grows()    ? GrowthVerdict::grows
                               : verdict.judged() ? GrowthVerdict::flat
                                                  : GrowthVerdict::inconclusive;
  return headline_of(*verdict.peaks.shortage, verdict.blame, growth, growth_words(verdict));
}

TextRows rows_of(const Verdict& verdict) {
  TextRows rows;
  add_trace(rows, verdict);
  add_final_state(rows, verdict.device, verdict.usage);
  add_growth(rows, verdict);
  add_replay(rows, verdict);
  for (const LessonHint& lesson : verdict.lessons) {
    rows.push_back({"lesson", text("{}: docs/lessons.md#{}", lesson.reason, lesson.name)});
  }
  return rows;
}

std::string verdict_text(std::span<const Verdict> verdicts) {
  if (verdicts.empty()) return "The snapshot is empty: no device had reserved memory, and there is no trace.\n";
  std::string out, idle;
  std::int64_t passed_over = 0;
  for (const Verdict& verdict : verdicts) {
    if (verdict.is_idle()) {
      idle += (idle.empty() ? "" : ", ") + verdict.device.name;
      passed_over += verdict.unknown_events;
      continue;
    }
    out += text("{}{}{}\n", out.empty() ? "" : "\n", verdict.peaks.shortage ? "" : verdict.device.name + ": ",
                headline_of(verdict));
    const Peaks& peaks = verdict.peaks;
    out += to_string(rows_of_shortage(peaks)) +
           to_string(rows_of_highest(peaks, peaks.shortage ? Detail::total : Detail::many_lines)) +
           to_string(rows_of(verdict));
  }
  if (idle.empty()) return out;
  if (!out.empty()) return text("{}\n{}: idle, with no memory reserved\n", out, idle);
  // With no device at work, the file may be one whose actions we do not know.
  return text("{}: idle, with no memory reserved and no event that we know ({} of other kinds passed over)\n", idle,
              passed_over);
}

}  // namespace tally::detail::snapshots
