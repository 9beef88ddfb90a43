// Running one variant in this process, and making its row.
#include <fmt/format.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>

#include <nlohmann/json.hpp>

#include "row.h"
#include "tally/analysis/report/report_page.h"
#include "tally/analysis/report/wording.h"

namespace cli {

namespace {

using Json = nlohmann::json;

// Appears on a terminal once a run has lasted a second, and leaves no trace.
class ProgressBar {
 public:
  explicit ProgressBar(const Job& job) : job_(job) {}
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() {
    if (shown_) std::fputs("\r\033[K", stderr);
  }

  void show(std::int64_t done, std::int64_t total) {
    if (!isatty(STDERR_FILENO) || Clock::now() < next_) return;
    next_ = Clock::now() + std::chrono::milliseconds(100);
    shown_ = true;
    fmt::print(stderr, "\r{} ({}) [{:<20}] {}/{}", job_.scenario->name, job_.variant(),
               std::string(20 * done / total, '#'), done, total);
  }

 private:
  using Clock = std::chrono::steady_clock;
  const Job& job_;
  Clock::time_point next_ = Clock::now() + std::chrono::seconds(1);
  bool shown_ = false;
};

// The series that grows, or else the tensor bytes.
std::string curve_of(const GrowthReport& report) {
  const GrowthRates& rates = report.per_step();
  const bool tensors = rates.tensor_bytes > 0 || !report.grows(), objects = !tensors && rates.objects > 0;
  std::vector<double> series;
  for (const MemorySample& sample : report.samples()) {
    const std::int64_t value = tensors   ? sample.tensor_bytes
                               : objects ? sample.objects
                                         : sample.foreign_bytes.value_or(0);
    series.push_back(static_cast<double>(value));
  }
  return sparkline(series) + (tensors ? " tensors" : objects ? " objects" : " heap");
}

std::string verdict_of(const Result& result, bool leaky) {
  std::string verdict = detail::verdict_of(result.report);
  if (leaky && result.as_expected && !result.report.grows()) verdict += ": no leak";
  if (result.out_of_memory_step) verdict += fmt::format(", out of memory at step {}", *result.out_of_memory_step);
  return verdict + (result.as_expected ? "" : " (UNEXPECTED)");
}

// The report's own object, with what only the command knows.
std::string json_of(const Job& job, const Result& result) {
  Json json = Json::parse(result.report.to_json());
  json.update({{"scenario", job.scenario->name},
               {"variant", job.variant()},
               {"device", to_string(result.device)},
               {"out_of_memory_step", result.out_of_memory_step ? Json(*result.out_of_memory_step) : Json()},
               {"as_expected", result.as_expected},
               {"notes", result.notes}});
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);  // a file's name in a note need not be UTF-8
}

Row row_of(const Job& job, const Result& result) {
  const GrowthReport& report = result.report;
  const std::vector<Finding> findings = result.findings();
  Row row = {.scenario = job.scenario->name,
             .variant = job.variant(),
             .growth = report.grows()        ? report.growth_per_step()
                       : report.conclusive() ? "0"
                                             : "-",
             .curve = curve_of(report),
             .verdict = verdict_of(result, job.settings.leaky),
             .notes = result.notes,
             .findings = {},
             .json = json_of(job, result),
             .page = detail::page_run(report, findings),
             .as_expected = result.as_expected};
  for (const Finding& finding : findings) row.findings.push_back(to_string(finding));
  row.page.label = row.variant;
  row.page.verdict = row.verdict;
  row.page.notes = row.notes;
  if (!result.as_expected || result.out_of_memory_step) row.page.tone = detail::PageRun::Tone::bad;
  return row;
}

}  // namespace

Row run_here(const Job& job) {
  if (job.threads > 0) set_num_threads(job.threads);
  ProgressBar bar(job);
  Result result = Run::of(*job.scenario, job.settings, [&](auto done, auto total) { bar.show(done, total); });
  if (result.report.conclusive() && !result.report.per_step().foreign_bytes) {
    result.notes.emplace_back("the heap is unavailable here, so a leak outside the ledger would not show");
  }
  return row_of(job, result);
}

}  // namespace cli
