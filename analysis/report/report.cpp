// A GrowthReport in words and in JSON.
#include <algorithm>
#include <cmath>
#include <ostream>
#include <span>

#include <nlohmann/json.hpp>

#include "tally/analysis/growth/judge.h"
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

// Whether the last fifth of the run lies wholly above the second.
bool ends_higher(const std::vector<MemorySample>& samples) {
  const std::size_t fifth = samples.size() / 5;
  if (fifth == 0) return false;
  const std::span all(samples);
  return std::ranges::min(all.last(fifth), {}, &MemorySample::objects).objects >
         std::ranges::max(all.subspan(fifth, fifth), {}, &MemorySample::objects).objects;
}

}  // namespace

const detail::Results& detail::results_of(const GrowthReport& report) { return report.results_; }

bool GrowthReport::grows() const { return detail::grows(per_step()); }

std::string GrowthReport::growth_per_step() const {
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
  return report.findings().empty() ? "GROWS" : text("GROWS: {}", to_string(report.findings()[0].cause));
}

std::string GrowthReport::to_json() const {
  Json findings = Json::array();
  for (const Finding& finding : results_.findings) {
    const SourceLine* place = finding.lines.empty() ? nullptr : finding.lines.data();
    findings.push_back({{"cause", to_string(finding.cause)},
                        {"file", place ? Json(place->file) : Json()},
                        {"line", place ? Json(place->line) : Json()},
                        {"fix", finding.fix},
                        {"source", place ? Json(place->text) : Json()},
                        {"operation", finding.operation.empty() ? Json() : Json(finding.operation)},
                        {"path", finding.path},
                        {"tensor_bytes", finding.tensor_bytes},
                        {"shared_bytes", finding.shared_bytes},
                        {"host_bytes", finding.host_bytes},
                        {"objects", finding.objects}});
  }
  const Json json = {
      {"grows", grows()},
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
      {"findings", findings}};
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);  // source text need not be UTF-8
}

std::string to_string(const GrowthReport& report) {
  std::string text =
      report.grows() ? fmt::format("GROWS by {} a step, still at step {}\n", report.growth_per_step(), report.steps())
      : report.conclusive() ? fmt::format("flat over {} steps\n", report.steps())
                            : fmt::format("too few steps to judge: {}\n", report.steps());
  if (report.samples().empty()) return text;
  if (!report.grows() && report.per_step().reserved_bytes > 0) {
    text += fmt::format(
        "  reserved memory rises by {} a step while live memory does not: cache or fragmentation, no leak\n",
        format_bytes(report.per_step().reserved_bytes));
  }
  if (!report.grows() && ends_higher(report.samples())) {
    text += "  it ends above where it settled, though not steadily: a leak on rare steps needs more steps to show\n";
  }
  if (!report.per_step().foreign_bytes)
    text += "  the heap is unavailable here, so a leak outside the ledger would not show\n";
  for (const Finding& finding : report.findings()) text += "\n" + to_string(finding);
  if (report.grows() && report.findings().empty()) {
    text += "  no holder was identified: tracing was off, or saw too few steps of the growth\n";
  }
  return text + detail::text("\n  {}\n  peak live {}, peak reserved {}\n", report.breakdown(),
                             format_bytes(report.peak_live_bytes()), format_bytes(report.peak_reserved_bytes()));
}

std::ostream& operator<<(std::ostream& out, const GrowthReport& report) { return out << to_string(report); }

}  // namespace tally
