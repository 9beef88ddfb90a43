// Running one variant, here or in a child process.
#include <fmt/format.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <cstdio>
#include <cstring>

#include <nlohmann/json.hpp>

#include "runner/row.h"
#include "tally/analysis/report/page.h"
#include "tally/analysis/report/wording.h"
#include "tally/engine/core/file.h"

namespace scenarios {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Row, scenario, variant, growth, curve, verdict, notes, findings, json, page,
                                   as_expected)

namespace {

using Json = nlohmann::json;

// Notes may quote file names, which need not be UTF-8.
std::string dumped(const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace); }

const char* variant_name(const Job& job) { return job.settings.leaky ? "leaky" : "fixed"; }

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
    fmt::print(stderr, "\r{} ({}) [{:<20}] {}/{}", job_.scenario->name, variant_name(job_),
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

std::string read_all(int descriptor) {
  std::string text;
  std::array<char, 4096> buffer;
  for (ssize_t got = 0; (got = read(descriptor, buffer.data(), buffer.size())) != 0;) {
    if (got < 0 && errno != EINTR) break;
    if (got > 0) text.append(buffer.data(), got);
  }
  return text;
}

[[noreturn]] void answer_and_exit(const Job& job, int descriptor) {
  Json answer;
  try {
    answer = run_here(job);
  } catch (const std::exception& error) {
    answer = {{"error", error.what()}};
  }
  FILE* parent = fdopen(descriptor, "w");
  std::exit(parent && std::fputs(dumped(answer).c_str(), parent) >= 0 && std::fclose(parent) == 0 ? 0 : 1);
}

}  // namespace

Row run_here(const Job& job) {
  if (job.threads > 0) set_num_threads(job.threads);
  ProgressBar bar(job);
  Result result = Run::of(*job.scenario, job.settings, [&](auto done, auto total) { bar.show(done, total); });
  if (result.report.conclusive() && !result.report.per_step().foreign_bytes) {
    result.notes.emplace_back("the heap is unavailable here, so a leak outside the ledger would not show");
  }

  Json page = detail::page_run(result.report);
  std::vector<std::string> findings;
  for (Finding finding : result.report.findings()) {
    // Who called the scenario is no part of its lesson.
    while (!finding.lines.empty() && finding.lines.back().file.find("scenarios/runner/") != std::string::npos)
      finding.lines.pop_back();
    page["findings"][findings.size()]["lines"].get_ref<Json::array_t&>().resize(finding.lines.size());
    findings.push_back(to_string(finding));
  }
  Json json = Json::parse(result.report.to_json());
  json.update({{"scenario", job.scenario->name},
               {"variant", variant_name(job)},
               {"device", to_string(result.device)},
               {"out_of_memory_step", result.out_of_memory_step ? Json(*result.out_of_memory_step) : Json()},
               {"as_expected", result.as_expected},
               {"notes", result.notes}});
  const std::string verdict = verdict_of(result, job.settings.leaky);
  page.update({{"label", variant_name(job)}, {"verdict", verdict}, {"notes", result.notes}});
  if (!result.as_expected || result.out_of_memory_step) page["tone"] = "bad";
  return {.scenario = job.scenario->name,
          .variant = variant_name(job),
          .growth = result.report.grows()        ? result.report.growth_per_step()
                    : result.report.conclusive() ? "0"
                                                 : "-",
          .curve = curve_of(result.report),
          .verdict = verdict,
          .notes = result.notes,
          .findings = findings,
          .json = dumped(json),
          .page = dumped(page),
          .as_expected = result.as_expected};
}

void write_report(const std::vector<Row>& rows, const std::string& path) {
  Json sections = Json::array();
  for (const Row& row : rows) {
    if (sections.empty() || sections.back()["name"] != row.scenario) {
      sections.push_back(detail::page_section(row.scenario, Json::array(), row.scenario));
    }
    sections.back()["runs"].push_back(Json::parse(row.page));
  }
  detail::write_file(path, detail::page_html(sections), "--report");
}

Row run_in_own_process(const Job& job) {
  std::fflush(nullptr);
  std::array<int, 2> ends = {};
  const pid_t child = pipe(ends.data()) == 0 ? fork() : -1;
  if (child < 0) throw Error(fmt::format("[run] could not start a process: {}", std::strerror(errno)));
  if (child == 0) {
    close(ends[0]);
    answer_and_exit(job, ends[1]);
  }
  close(ends[1]);
  const Json answer = Json::parse(read_all(ends[0]), nullptr, false);
  close(ends[0]);
  int status = 0;
  waitpid(child, &status, 0);

  if (answer.contains("error")) throw Error(answer["error"].get<std::string>());
  if (status == 0 && answer.is_object()) return answer.get<Row>();
  const std::string end =
      WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : fmt::format("exit {}", WEXITSTATUS(status));
  throw std::runtime_error(fmt::format("{} ({}) died: {}", job.scenario->name, variant_name(job), end));
}

}  // namespace scenarios
