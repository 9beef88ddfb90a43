#include "tally/analysis/report/peak_json.h"

#include "tally/analysis/report/peak_text.h"

namespace tally::detail {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::array<const char*, role_count> role_keys = {"parameters", "gradients", "optimizer_state",
                                                           "saved_for_backward", "other"};

Json or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

Json frame_json(const Origin::Frame* frame) {
  if (!frame) return {{"file", nullptr}, {"line", nullptr}, {"name", nullptr}};
  return {{"file", frame->place.file}, {"line", frame->place.line}, {"name", frame->function}};
}

Json parts_json(const Parts& parts) {
  Json json;
  for (std::size_t role = 0; role < role_count; ++role) json[role_keys[role]] = parts[role];
  return json;
}

Json advice_json(const PeakAdvice& advice, bool is_pytorch) {
  constexpr std::array kinds = {"no_grad", "del", "checkpoint", "batch"};
  const bool is_checkpoint = advice.kind == PeakAdvice::Kind::checkpoint;
  return {{"kind", kinds[static_cast<std::size_t>(advice.kind)]},
          {"bytes", advice.bytes},
          {"file", advice.line ? Json(advice.line->file) : Json()},
          {"line", advice.line ? Json(advice.line->line) : Json()},
          {"modules", or_null(advice.modules)},
          {"run_length", is_checkpoint ? Json(advice.count) : Json()},
          {"text", advice_in_words(advice, is_pytorch)}};
}

Json peak_json(const Peak& peak, const Peaks& peaks) {
  Json json = {{"bytes", peak.bytes},
               {"step", peak.step ? Json(*peak.step) : Json()},
               {"device", peak.device},
               {"process", or_null(peaks.process)},
               {"parts", peak.parts ? parts_json(*peak.parts) : Json()},
               {"lines", lines_json(peak.lines)},
               {"modules", Json::array()},
               {"advice", Json::array()}};
  for (const Peak::Module& module : peak.modules)
    json["modules"].push_back({{"name", module.name}, {"bytes", total_of(module.parts)}});
  for (const PeakAdvice& advice : peak.advice) json["advice"].push_back(advice_json(advice, peaks.is_pytorch));
  return json;
}

}  // namespace

Json origin_json(const Origin& origin) {
  const Origin::Frame* first = origin.frames.empty() ? nullptr : origin.frames.data();
  Json json = frame_json(first);
  json["source"] = first ? or_null(first->place.text) : Json();
  json["callers"] = Json::array();
  for (std::size_t i = 1; i < std::min<std::size_t>(origin.frames.size(), 3); ++i)
    json["callers"].push_back(frame_json(&origin.frames[i]));
  return json;
}

Json lines_json(std::span<const PeakLine> lines) {
  Json list = Json::array();
  for (const PeakLine& line : lines.first(std::min(lines.size(), most_lines))) {
    Json& json = list.emplace_back(origin_json(line.origin));
    json.update({{"bytes", line.bytes},
                 {"blocks", line.blocks},
                 {"module", line.modules.empty() ? Json() : Json(line.modules[0])},
                 {"modules", line.modules}});
    if (line.bytes_per_step > 0) json["bytes_per_step"] = line.bytes_per_step;
    for (const PeakLine& part : line.inside) {
      const Origin::Frame* own = part.origin.frames.empty() ? nullptr : part.origin.frames.data();
      Json inner = frame_json(part.origin.library ? &*part.origin.library : own);
      inner.update({{"bytes", part.bytes}, {"blocks", part.blocks}});
      json["library_lines"].push_back(std::move(inner));
    }
  }
  return list;
}

void add_peaks(Json& json, const Peaks& peaks, Blame blame) {
  constexpr std::array blames = {"leak", "cache", "step", "other"};
  json["peak"] = peaks.highest ? peak_json(*peaks.highest, peaks) : Json();
  json["peak_unmeasured"] = or_null(peaks.unmeasured);
  json["out_of_memory"] = peaks.shortage.has_value();
  json["failure"] = nullptr;
  if (const auto& shortage = peaks.shortage) {
    json["failure"] = {{"asked_bytes", shortage->asked > 0 ? Json(shortage->asked) : Json()},
                       {"asked_at", origin_json(shortage->origin)},
                       {"blame", blames[static_cast<std::size_t>(blame)]},
                       {"cached_bytes", shortage->cached},
                       {"recovered", shortage->was_survived}};
    json["failure"].update(peak_json(shortage->alive, peaks));
  }
}

}  // namespace tally::detail
