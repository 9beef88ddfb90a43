#include "tally/analysis/snapshot/replay_report.h"

#include <algorithm>

#include <nlohmann/json.hpp>

#include "tally/analysis/report/peak_json.h"
#include "tally/analysis/report/peak_text.h"
#include "tally/analysis/snapshot/settings.h"
#include "tally/engine/core/bytes.h"
#include "tally/engine/core/fail.h"

namespace tally::detail::snapshots {
namespace {

std::string settings_words(const AllocatorSettings& settings) {
  return settings == AllocatorSettings() ? "the default settings" : alloc_conf(settings);
}

bool ties_differ(const Replays& all) { return all.by_segment_age.matched != all.by_address.matched; }

std::string ties_words(const Replays& all) {
  if (!ties_differ(all)) return "whether ties go to the oldest segment or to the lowest address";
  return all.ties() == Ties::by_address
             ? text("with ties to the lowest address, as before May 2026 ({} by segment age)",
                    all.by_segment_age.matched)
             : text("with ties to the oldest segment, as in current PyTorch ({} by address)", all.by_address.matched);
}

void add_prediction(std::vector<TextRow>& rows, const Replays& all, const DeviceHistory& device) {
  const Replay& done = all.recorded();
  rows.push_back({"replay", text("{} of {} addresses predicted, {}", done.matched, done.allocations, ties_words(all))});
  if (done.first_miss) rows.push_back({"", text("The first miss is event {}.", *done.first_miss + 1)});
  if (device.settings != AllocatorSettings()) {
    rows.push_back({"", text("The run used {}, and so does the replay.", alloc_conf(device.settings))});
  }
  if (!device.unmodelled.empty()) {
    rows.push_back({"", text("The run used {}, which ours lacks, so the replay may be off.", device.unmodelled)});
  }
}

std::string limit_words(const Verdict& verdict, const Replay& done, std::int64_t limit) {
  const std::string where = format_bytes(limit) + (verdict.settings ? " with " + settings_words(done.settings) : "");
  if (!done.failure) {
    return text("{}fits in {}, with at most {} reserved; leave room for the CUDA context too",
                verdict.ran_out ? "as far as it got, it " : "", where, format_bytes(done.peak_reserved));
  }
  if (done.failure->event == Lifetime::before_trace) {
    return text("does not fit in {}: segments of {} are in use before the trace begins", where,
                format_bytes(done.failure->level.reserved));
  }
  const Event& event = verdict.device.events[done.failure->event];
  return text(
      "does not fit in {}: it fails at allocation {}, where event {} asks for {}, with {} live and {} reserved, from "
      "{}",
      where, done.failure->allocation, done.failure->event + 1, format_bytes(event.size),
      format_bytes(done.failure->level.requested), format_bytes(done.failure->level.reserved),
      place_of(verdict.sites.origin(event.stack)));
}

void add_remedies(std::vector<TextRow>& rows, const Replays& all) {
  if (all.remedies.empty()) {
    rows.push_back({"remedy", text("no setting can help: {} would be live at once", format_bytes(all.peak_live))});
    return;
  }
  const std::size_t first = rows.size();
  for (const Replay& remedy : all.remedies) {
    if (remedy.failure) continue;
    const char* variable = remedy.settings == AllocatorSettings() ? "" : "PYTORCH_CUDA_ALLOC_CONF=";
    rows.push_back({"", text("it would fit with {}{}, with at most {} reserved", variable,
                             settings_words(remedy.settings), format_bytes(remedy.peak_reserved))});
  }
  for (const Replay& remedy : all.remedies) {
    if (!remedy.failure) continue;
    // The values of one setting share a row: "it still fails with max_split_size_mb:512 or 256".
    const std::string words = "it still fails with " + settings_words(remedy.settings);
    const std::size_t value = words.rfind(':') + 1;
    if (value > 0 && rows.back().text.starts_with(words.substr(0, value)) && rows.back().text.rfind(':') < value) {
      rows.back().text += " or " + words.substr(value);
    } else {
      rows.push_back({"", words});
    }
  }
  rows[first].label = "remedy";
}

}  // namespace

void add_replay(std::vector<TextRow>& rows, const Verdict& verdict) {
  if (verdict.replay_declined) rows.push_back({"replay", text("declined: {}", verdict.replay_declined)});
  if (verdict.replays) add_prediction(rows, *verdict.replays, verdict.device);
  if (!verdict.limit && !verdict.settings) return;
  const char* label = verdict.limit ? "limit" : "settings";
  if (!verdict.replays || !verdict.replays->asked) return rows.push_back({label, "cannot tell from this file"});
  const Replays& all = *verdict.replays;
  const Replay& asked = *all.asked;
  rows.push_back({label, verdict.limit ? limit_words(verdict, asked, *verdict.limit)
                                       : text("with {}, at most {} is reserved, against {} as recorded",
                                              settings_words(asked.settings), format_bytes(asked.peak_reserved),
                                              format_bytes(verdict.usage.peak.reserved))});
  if (asked.failure) add_remedies(rows, all);
  const auto flattered = [](const Replay& done) { return done.repacked && !done.failure; };
  if (!flattered(asked) && std::ranges::none_of(all.remedies, flattered)) return;
  rows.push_back({"", all.repacking_suffices
                          ? "Blocks older than the trace were packed anew, and that alone makes it fit. To be sure, "
                            "record from the start."
                          : "Blocks older than the trace were packed anew, so a real run may need more."});
}

nlohmann::ordered_json replay_json(const Verdict& verdict) {
  using Object = nlohmann::ordered_json;
  const Replays all = verdict.replays.value_or(Replays());
  Object out = {{"allocations", all.recorded().allocations}, {"matched", all.recorded().matched}};
  if (verdict.replay_declined) out["declined"] = verdict.replay_declined;
  if (verdict.limit) out["fits"] = all.asked ? Object(!all.asked->failure) : Object();
  if (const auto failure = all.asked ? all.asked->failure : std::nullopt) {
    const Event event = failure->event == Lifetime::before_trace ? Event() : verdict.device.events[failure->event];
    out["failure"] = origin_json(verdict.sites.origin(event.stack));
    out["failure"].update({{"allocation", failure->allocation}, {"event", failure->event + 1}, {"bytes", event.size}});
    out["remedies"] = Object::array();
  }
  const auto outcome = [](const Replay& done) {
    return Object{{"alloc_conf", alloc_conf(done.settings)},
                  {"peak_reserved_bytes", done.failure ? Object() : Object(done.peak_reserved)},
                  {"repacked", done.repacked}};
  };
  for (const Replay& remedy : all.remedies) {
    out["remedies"].push_back(outcome(remedy));
    out["remedies"].back()["fits"] = !remedy.failure;
  }
  if (all.repacking_suffices) out["repacking_suffices"] = true;
  if (all.asked) out.update(outcome(*all.asked));
  if (!verdict.replays) return out;
  out.update({{"ties", !ties_differ(all)                ? "either"
                       : all.ties() == Ties::by_address ? "address"
                                                        : "segment_age"},
              {"matched_by_segment_age", all.by_segment_age.matched},
              {"matched_by_address", all.by_address.matched},
              {"recorded_alloc_conf", alloc_conf(verdict.device.settings)}});
  return out;
}

}  // namespace tally::detail::snapshots
