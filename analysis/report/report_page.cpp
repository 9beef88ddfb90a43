#include "tally/analysis/report/report_page.h"

#include <algorithm>
#include <fstream>
#include <sstream>

#include "tally/analysis/growth/sample_log.h"
#include "tally/analysis/holder/source.h"
#include "tally/analysis/report/balance.h"
#include "tally/analysis/report/peak_text.h"
#include "tally/analysis/report/timeline.h"
#include "tally/analysis/report/wording.h"
#include "tally/engine/core/file.h"

namespace tally {
namespace detail {
namespace {

// The line alone if its file cannot be read, as a notebook's cell cannot.
std::optional<PageExcerpt> excerpt_around(const SourceLine& place) {
  constexpr int before = 6, after = 3;
  constexpr std::size_t widest = 400;
  PageExcerpt excerpt = {.first = std::max(place.line - before, 1), .marked = place.line};
  std::ifstream file(place.file);
  std::string line;
  for (int number = 1; number <= place.line + after && std::getline(file, line); ++number) {
    if (line.ends_with('\r')) line.pop_back();
    if (number >= excerpt.first) excerpt.lines.push_back(line.substr(0, widest));
  }
  if (excerpt.first + std::ssize(excerpt.lines) > place.line) return excerpt;
  if (place.text.empty()) return {};
  return PageExcerpt{.first = place.line, .marked = place.line, .lines = {place.text.substr(0, widest)}};
}

PageFinding page_finding(const Finding& finding) {
  PageFinding shown = {.cause = to_string(finding.cause),
                       .meaning = meaning_of(finding),
                       .place = place_word(finding),
                       .path = finding.path,
                       .fix = finding.fix,
                       .frees = what_it_frees(finding),
                       .holder = finding.holder};
  // The diagram leads from the line to the memory, so it has room for the innermost calls only.
  for (std::size_t depth = std::min<std::size_t>(finding.native_stack.size(), 2); depth-- > 0;)
    shown.path.push_back(to_string(finding.native_stack[depth]));
  if (!finding.holder.empty()) shown.meaning += ", by " + finding.holder;
  if (!finding.process.empty()) shown.meaning += ", in " + finding.process;
  if (finding.library_line) shown.meaning += ", through " + short_name(*finding.library_line);
  for (const SourceLine& line : finding.lines) shown.lines.push_back(short_name(line));
  if (!finding.lines.empty()) shown.excerpt = excerpt_around(finding.lines[0]);
  return shown;
}

PageFrame page_frame(const Timeline::Frame& frame, const SampleLog& samples) {
  const MemoryBreakdown& parts = frame.parts;
  PageFrame shown = {.at = frame.step,
                     .parts = {parts.parameters, parts.gradients, parts.optimizer_state, parts.saved_for_backward,
                               parts.other_tensors + parts.workspace},
                     .reserved = parts.reserved(),
                     .peak = frame.peak,
                     .map = frame.map};
  if (frame.step == 0) return shown;  // the first sample comes after step 1
  const MemorySample sample = samples.at(frame.step);
  shown.nodes = sample.graph_nodes;
  shown.objects = sample.objects;
  shown.heap = sample.foreign_bytes;
  return shown;
}

PageRun::Counter rising_counter(const GrowthReport& report) {
  const GrowthRates& rates = report.per_step();
  if (rates.graph_nodes > 0 || report.ramp().graph_nodes > 0) return PageRun::Counter::nodes;
  if (rates.objects > 0) return PageRun::Counter::objects;
  return rates.foreign_bytes > 0 ? PageRun::Counter::heap : PageRun::Counter::none;
}

}  // namespace

PageRun page_run(const GrowthReport& report, std::span<const Finding> findings) {
  PageRun run = {.verdict = verdict_of(report),
                 .tone = report.grows()        ? PageRun::Tone::bad
                         : report.conclusive() ? PageRun::Tone::good
                                               : PageRun::Tone::neutral,
                 .growth = report.verdict() == GrowthVerdict::grows ? report.growth_per_step() : "",
                 .kinds = {role_names.begin(), role_names.end()},
                 .rising = rising_counter(report),
                 .notes = report.notes(),
                 .peak = page_peak(peaks_of(report))};
  if (report.ramp().graph_nodes > 0) run.notes.push_back(height_of(report.ramp()));
  if (const auto& timeline = results_of(report).timeline) {
    for (const Timeline::Frame& frame : timeline->frames())
      run.frames.push_back(page_frame(frame, results_of(report).samples->log()));
  }
  if (const auto& balance = results_of(report).balance) {
    for (PageFrame& frame : run.frames) frame.reserved = 0;  // not measured
    if (balance->forecast) run.notes.push_back(to_string(*balance->forecast));
    std::istringstream lines(balance->resident ? to_string(*balance->resident) : "");
    for (std::string line; std::getline(lines >> std::ws, line);) run.notes.push_back(line);
  }
  for (const Finding& finding : findings) run.findings.push_back(page_finding(finding));
  return run;
}

}  // namespace detail

std::string GrowthReport::to_html(const std::string& title) const {
  const std::vector<Finding> found = detail::folded(findings());
  detail::PageSection section = {
      .name = title, .runs = {detail::page_run(*this, found)}, .lesson = found.empty() ? "" : found[0].lesson};
  if (detail::peaks_of(*this).shortage) {
    section.runs[0].verdict = detail::headline_of(*this);
    section.runs[0].tone = detail::PageRun::Tone::bad;
  }
  return detail::page_html({&section, 1});
}

void GrowthReport::write_html(const std::string& path) const { detail::write_file(path, to_html(), "write_html"); }

}  // namespace tally
