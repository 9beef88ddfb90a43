// A GrowthReport in words and in JSON.
#include <algorithm>
#include <cmath>
#include <ostream>

#include <nlohmann/json.hpp>

#include "tally/analysis/growth/judge.h"
#include "tally/analysis/report/balance.h"
#include "tally/analysis/report/colour.h"
#include "tally/analysis/report/peak_json.h"
#include "tally/analysis/report/peak_text.h"
#include "tally/analysis/report/wording.h"
#include "tally/engine/core/bytes.h"
#include "tally/engine/core/fail.h"

namespace tally {
namespace {

using Json = nlohmann::ordered_json;

Json json_number(double value) { return value == std::floor(value) ? Json(std::llround(value)) : Json(value); }

std::string counted(double count, const char* noun) {
  const std::string number = count < 100 ? fmt::format("{:.3g}", count) : fmt::format("{:.0f}", count);
  return fmt::format("{} {}{}", number, noun, count == 1 ? "" : "s");
}

Json json_of(const GraphRamp& ramp) {
  return ramp.graph_nodes > 0 ? Json{{"graph_nodes", ramp.graph_nodes}, {"steps", ramp.steps}} : Json();
}

Json json_of(const std::optional<SourceLine>& line) {
  return line && line->line > 0 ? Json{{"file", line->file}, {"line", line->line}} : Json();
}

Json json_of(const std::vector<NativeFrame>& stack) {
  const auto or_null = [](const std::string& text) { return text.empty() ? Json() : Json(text); };
  Json frames = Json::array();
  for (const NativeFrame& frame : stack) {
    frames.push_back({{"function", or_null(frame.function)},
                      {"library", frame.library},
                      {"offset", frame.offset},
                      {"source", or_null(frame.source)}});
  }
  return frames;
}

Json json_of(const Finding& finding) {
  const SourceLine* place = finding.lines.empty() ? nullptr : finding.lines.data();
  return {{"cause", to_string(finding.cause)},
          {"file", place ? Json(place->file) : Json()},
          {"line", place ? Json(place->line) : Json()},
          {"fix", finding.fix},
          {"source", place ? Json(place->text) : Json()},
          {"operation", finding.operation.empty() ? Json() : Json(finding.operation)},
          {"path", finding.path},
          {"tensor_bytes", finding.tensor_bytes},
          {"shared_bytes", finding.shared_bytes},
          {"host_bytes", finding.host_bytes},
          {"shared_host_bytes", finding.shared_host_bytes},
          {"objects", finding.objects},
          {"step", finding.step},
          {"holder", finding.holder.empty() ? Json() : Json(finding.holder)},
          {"process", finding.process.empty() ? Json() : Json(finding.process)},
          {"library_line", json_of(finding.library_line)},
          {"native_stack", json_of(finding.native_stack)},
          {"ramp", json_of(finding.ramp)},
          {"possible_cycle", json_of(finding.possible_cycle)}};
}

Json json_of(const detail::Resident& resident) {
  const auto a_step = [&](std::int64_t bytes) {
    return bytes / std::max<std::int64_t>(resident.step - resident.since, 1);
  };
  Json parts = Json::object();
  for (const auto& [kind, bytes] : resident.parts) parts[kind] = bytes;
  return {{"bytes", resident.bytes},
          {"peak_bytes", resident.peak_bytes ? Json(*resident.peak_bytes) : Json()},
          {"per_step", a_step(resident.rise)},
          {"unexplained_per_step", a_step(resident.unexplained)},
          {"parts", parts}};
}

void add_balance(const detail::Balance& balance, const detail::Peaks& peaks, Json& json) {
  json["per_step"]["bytes"] = std::llround(balance.bytes_a_step);
  json["per_step"]["reserved_bytes"] = nullptr;
  json["peak_live_bytes"] = peaks.highest ? Json(peaks.highest->bytes) : Json();
  json["peak_reserved_bytes"] = peaks.reserved ? Json(*peaks.reserved) : Json();
  json["resident"] = balance.resident ? json_of(*balance.resident) : Json();
  json["devices"] = Json::array();
  for (const detail::DeviceBalance& device : balance.devices) {
    Json parts = Json::object();
    for (const auto& [kind, bytes] : device.parts) parts[kind] = parts.value(kind, std::int64_t{0}) + bytes;
    json["devices"].push_back({{"name", device.name}, {"bytes", device.bytes}, {"parts", parts}});
  }
  json["forecast"] = nullptr;
  if (const auto& forecast = balance.forecast)
    json["forecast"] = {{"limit", forecast->limit}, {"step", forecast->step}, {"seconds", forecast->seconds}};
}

std::string rate_of(const GrowthReport& report) {
  const auto& balance = detail::results_of(report).balance;
  if (!balance) return report.growth_per_step() + " a step";
  return balance->bytes_a_step > 0 ? detail::rate_in_words(balance->bytes_a_step, balance->every) : "open descriptors";
}

std::string growth_headline(const GrowthReport& report) {
  switch (report.verdict()) {
    case GrowthVerdict::grows:
      return fmt::format(
          "GROWS by {}{}, still at step {}", rate_of(report),
          detail::results_of(report).began_late ? fmt::format(" since step {}", report.since_step()) : "",
          report.steps());
    case GrowthVerdict::ramps: return "RAMPS: " + detail::height_of(report.ramp());
    case GrowthVerdict::flat: return fmt::format("flat over {} steps", report.steps());
    case GrowthVerdict::inconclusive: break;
  }
  if (report.steps() >= detail::fewest_steps && detail::results_of(report).balance)
    return fmt::format("inconclusive after {} steps: a part of the job could not be judged", report.steps());
  if (report.steps() == 0) return "no step was seen, so growth is not judged";
  return fmt::format("too few steps to judge: {}", report.steps());
}

// With too few steps for a verdict, what earlier steps have left stands in for the findings.
detail::Blame blame_of(const GrowthReport& report) {
  const auto& shortage = detail::peaks_of(report).shortage;
  if (!shortage) return detail::Blame::step;
  const bool is_on_host = shortage->alive.device == "cpu";
  const auto& balance = detail::results_of(report).balance;
  std::int64_t kept = 0;
  for (const Finding& each : report.findings()) {
    const std::int64_t tensors = each.tensor_bytes + each.shared_bytes;
    kept += is_on_host ? tensors - each.device_bytes + each.host_bytes : balance ? each.device_bytes : tensors;
  }
  if (report.verdict() != GrowthVerdict::flat) kept = std::max(kept, shortage->piled);
  return blame_for(*shortage, kept, is_on_host && balance && balance->resident ? balance->resident->bytes : 0);
}

}  // namespace

const detail::Peaks& detail::peaks_of(const GrowthReport& report) {
  static const Peaks none;
  return results_of(report).peaks ? results_of(report).peaks() : none;
}

std::string detail::headline_of(const GrowthReport& report) {
  if (const auto& shortage = peaks_of(report).shortage)
    return headline_of(*shortage, blame_of(report), report.verdict(), growth_headline(report));
  const auto& balance = results_of(report).balance;
  const bool is_elsewhere = balance && !balance->process.empty() && report.verdict() != GrowthVerdict::inconclusive;
  return growth_headline(report) + (is_elsewhere ? ", in " + balance->process : "");
}

const detail::Results& detail::results_of(const GrowthReport& report) { return report.results_; }

GrowthReport detail::make_report(Judgement judgement, Results results) {
  results.verdict = judgement.verdict;
  results.per_step = judgement.rates;
  results.since = judgement.since;
  results.began_late = judgement.began_late;
  results.ramp = judgement.ramp;
  results.notes.insert(results.notes.begin(), judgement.notes.begin(), judgement.notes.end());
  // The first finding is of the process that the headline names.
  std::ranges::stable_sort(results.findings, std::greater(), [&](const Finding& each) {
    return std::pair(results.balance && each.process == results.balance->process,
                     each.tensor_bytes + each.host_bytes + each.shared_bytes + each.shared_host_bytes);
  });
  return GrowthReport(std::move(results));
}

std::int64_t GrowthReport::steps() const { return results_.samples ? results_.samples->log().steps() : 0; }

const std::vector<MemorySample>& GrowthReport::samples() const {
  static const std::vector<MemorySample> none;
  return results_.samples ? results_.samples->all() : none;
}

const char* to_string(GrowthVerdict verdict) {
  switch (verdict) {
    case GrowthVerdict::flat: return "flat";
    case GrowthVerdict::grows: return "grows";
    case GrowthVerdict::ramps: return "ramps";
    case GrowthVerdict::inconclusive: break;
  }
  return "inconclusive";
}

std::string GrowthReport::growth_per_step() const {
  if (results_.balance) return format_bytes(results_.balance->bytes_a_step);
  std::vector<std::string> parts;
  if (results_.per_step.tensor_bytes > 0) parts.push_back(format_bytes(results_.per_step.tensor_bytes));
  if (results_.per_step.graph_nodes > 0) parts.push_back(counted(results_.per_step.graph_nodes, "graph node"));
  if (results_.per_step.objects > results_.per_step.graph_nodes && parts.empty())
    parts.push_back(counted(results_.per_step.objects, "object"));
  if (const double heap = results_.per_step.foreign_bytes.value_or(0); heap > 0)
    parts.push_back(format_bytes(heap) + " of heap");
  std::string list = parts.empty() ? "nothing" : parts[0];
  for (std::size_t i = 1; i < parts.size(); ++i) list += (i + 1 == parts.size() ? " and " : ", ") + parts[i];
  return list;
}

std::string detail::verdict_of(const GrowthReport& report) {
  if (!report.grows()) return report.conclusive() ? "flat" : "not judged";
  const char* word = report.verdict() == GrowthVerdict::ramps ? "RAMPS" : "GROWS";
  return report.findings().empty() ? word : text("{}: {}", word, to_string(report.findings()[0].cause));
}

std::string GrowthReport::to_json() const {
  Json findings = Json::array();
  for (const Finding& finding : results_.findings) findings.push_back(json_of(finding));
  Json json = {
      {"grows", grows()},
      {"verdict", to_string(verdict())},
      {"steps", steps()},
      {"conclusive", results_.conclusive},
      {"per_step",
       {{"tensor_bytes", json_number(results_.per_step.tensor_bytes)},
        {"graph_nodes", json_number(results_.per_step.graph_nodes)},
        {"objects", json_number(results_.per_step.objects)},
        {"foreign_bytes", results_.per_step.foreign_bytes ? json_number(*results_.per_step.foreign_bytes) : Json()},
        {"reserved_bytes", json_number(results_.per_step.reserved_bytes)}}},
      {"peak_live_bytes", results_.peak_live_bytes},
      {"peak_reserved_bytes", results_.peak_reserved_bytes},
      {"since_step", since_step() > 0 ? Json(since_step()) : Json()},
      {"ramp", json_of(ramp())},
      {"notes", notes()},
      {"findings", findings}};
  const detail::Peaks& peaks = detail::peaks_of(*this);
  add_peaks(json, peaks, blame_of(*this));
  if (results_.balance) add_balance(*results_.balance, peaks, json);
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);  // source text need not be UTF-8
}

std::string to_string(const GrowthReport& report) {
  const auto& balance = detail::results_of(report).balance;
  const detail::Peaks& peaks = detail::peaks_of(report);
  std::string text = detail::headline_of(report) + "\n" + to_string(rows_of_shortage(peaks));
  // A leak's peak is only where it has got to.
  const bool is_brief = report.verdict() == GrowthVerdict::grows || peaks.shortage;
  const std::string peak =
      to_string(rows_of_highest(peaks, is_brief ? detail::Detail::total : detail::Detail::few_lines));
  if (report.steps() == 0) return text + peak;
  if (balance && balance->forecast && !peaks.shortage) text += "  " + to_string(*balance->forecast) + "\n";
  for (const std::string& note : report.notes()) text += "  " + note + "\n";
  if (!report.per_step().foreign_bytes && (!balance || balance->resident))
    text += "  the heap is unavailable here, so a leak outside the ledger would not show\n";
  for (const Finding& finding : detail::folded(report.findings())) text += "\n" + to_string(finding);
  if (report.grows() && report.findings().empty()) {
    text += "  no holder was identified: tracing was off, or the loop ended too soon\n";
  }
  if (balance && !balance->resident && report.breakdown().live() == 0) return text + peak;  // it was never captured
  if (balance) {
    const std::string parts = to_string(report.breakdown());
    text += "\n  " + parts.substr(0, parts.find("; reserved")) + "\n";
    for (const detail::DeviceBalance& device : balance->devices) text += to_string(device);
    return text + (balance->resident ? to_string(*balance->resident) : "") + peak;
  }
  return text + detail::text("\n  {}\n", report.breakdown()) + peak;
}

std::ostream& operator<<(std::ostream& out, GrowthVerdict verdict) { return out << to_string(verdict); }
std::ostream& operator<<(std::ostream& out, const GrowthReport& report) {
  return detail::print_coloured(out, to_string(report));
}

}  // namespace tally
