#include "tally/analysis/snapshot/verdict_json.h"

#include <algorithm>

#include <nlohmann/json.hpp>

#include "tally/analysis/report/peak_json.h"
#include "tally/analysis/snapshot/replay_report.h"

namespace tally::detail::snapshots {
namespace {

using Json = nlohmann::ordered_json;

Json device_json(const Verdict& verdict) {
  const DeviceHistory& device = verdict.device;
  const Usage& usage = verdict.usage;
  Json out = {{"device", device.name},
              {"events", device.events.size()},
              {"events_passed_over", verdict.unknown_events},
              {"peak_requested_bytes", usage.peak.requested},
              {"peak_reserved_bytes", usage.peak.reserved},
              {"live_bytes", usage.live},
              {"reserved_bytes", usage.reserved},
              {"cached_bytes", usage.cached},
              {"fragmented_bytes", usage.fragmented},
              {"largest_free_block", usage.largest_free_block},
              {"expandable", device.expandable},
              {"unmodelled", device.unmodelled.empty() ? Json() : Json(device.unmodelled)},
              {"complete", verdict.complete},
              {"out_of_memory_event", usage.oom_event ? Json(*usage.oom_event + 1) : Json()},
              {"recovered", usage.oom_event ? Json(!verdict.ran_out) : Json()},
              {"steps", verdict.growth.steps.empty() ? Json() : Json(verdict.growth.steps.size())},
              {"grows", verdict.judged() ? Json(verdict.grows()) : Json()},
              {"growing_lines", lines_json(verdict.growth.lines)},
              {"peak_lines", lines_json(verdict.peaks.highest.value_or(Peak()).lines)},
              {"live_lines", lines_json(usage.live_lines)},
              {"lessons", Json::array()},
              {"released_lines", lines_json(verdict.growth.released)},
              {"rising_lines", lines_json(verdict.growth.rising)},
              {"end_state", verdict.is_end_state()},
              {"idle", verdict.is_idle()}};
  add_peaks(out, verdict.peaks, verdict.blame);
  for (const LessonHint& lesson : verdict.lessons) out["lessons"].push_back(lesson.name);
  if (verdict.replays || verdict.replay_declined) out["replay"] = replay_json(verdict);
  return out;
}

void add_counts(Json& sum, const Json& part, std::initializer_list<const char*> keys) {
  for (const char* key : keys) sum[key] = sum[key].get<std::int64_t>() + part[key].get<std::int64_t>();
}

void add_replay_to_sum(Json& sum, const Json& part) {
  add_counts(sum, part, {"allocations", "matched"});
  for (const char* key : {"declined", "failure", "remedies"}) {
    if (part.contains(key) && !sum.contains(key)) sum[key] = part[key];
  }
  // One device that does not fit decides it; otherwise one that cannot be told does.
  if (part.contains("fits") && sum["fits"] != false && part["fits"] != true) sum["fits"] = part["fits"];
}

}  // namespace

std::string verdict_json(std::span<const Verdict> verdicts, const VerdictOptions& options) {
  Json out = {{"events", 0}, {"peak_requested_bytes", 0}, {"peak_reserved_bytes", 0}, {"grows", nullptr}};
  if (options.replay) out["replay"] = {{"allocations", 0}, {"matched", 0}};
  if (options.limit) out["replay"]["fits"] = verdicts.empty() ? Json() : Json(true);
  Json devices = Json::array();
  for (const Verdict& verdict : verdicts) {
    const Json& device = devices.emplace_back(device_json(verdict));
    add_counts(out, device, {"events", "peak_requested_bytes", "peak_reserved_bytes"});
    if (out["grows"] != true && verdict.judged()) out["grows"] = verdict.grows();
    if (options.replay) add_replay_to_sum(out["replay"], device["replay"]);
  }
  const auto is_in_doubt = [](const Verdict& verdict) { return verdict.growth.is_in_doubt(); };
  if (out["grows"] == false && std::ranges::any_of(verdicts, is_in_doubt)) out["grows"] = nullptr;
  out["devices"] = std::move(devices);
  return out.dump();
}

}  // namespace tally::detail::snapshots
