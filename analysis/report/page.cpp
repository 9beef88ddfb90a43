#include "tally/analysis/report/page.h"

#include <page_files.h>

#include <algorithm>
#include <fstream>

#include "tally/analysis/collect/stacks.h"
#include "tally/analysis/collect/watch.h"
#include "tally/analysis/report/lessons.h"
#include "tally/analysis/report/wording.h"
#include "tally/engine/core/file.h"

namespace tally {
namespace detail {
namespace {

// The lines around the guilty one; null if the file cannot be read.
nlohmann::json excerpt_around(const SourceLine& place) {
  constexpr int before = 6, after = 3;
  constexpr std::size_t widest = 400;
  const int first = std::max(place.line - before, 1);
  std::ifstream file(place.file);
  std::vector<std::string> lines;
  std::string line;
  for (int number = 1; number <= place.line + after && std::getline(file, line); ++number) {
    if (line.ends_with('\r')) line.pop_back();
    if (number >= first) lines.push_back(line.substr(0, widest));
  }
  if (first + std::ssize(lines) <= place.line) return {};
  return {{"first", first}, {"guilty", place.line}, {"lines", lines}};
}

nlohmann::json page_finding(const Finding& finding) {
  std::vector<std::string> places;
  for (const SourceLine& line : finding.lines) places.push_back(short_name(line));
  return {{"cause", to_string(finding.cause)},
          {"meaning", meaning_of(finding)},
          {"place", place_word(finding.cause)},
          {"lines", places},
          {"excerpt", finding.lines.empty() ? nlohmann::json() : excerpt_around(finding.lines[0])},
          {"path", finding.path},
          {"fix", finding.fix},
          {"frees", what_it_frees(finding)}};
}

// Inside a script element only "<" can end the text, and in JSON it can only stand in a string.
std::string as_script_text(const nlohmann::json& json) {
  std::string safe;
  for (const char c : json.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace)) {
    safe += c == '<' ? std::string_view("\\u003c") : std::string_view(&c, 1);
  }
  return safe;
}

}  // namespace

nlohmann::json page_map(const MemoryMap& map) {
  nlohmann::json rows = nlohmann::json::array();
  for (const MapRow& row : map) {
    std::vector<std::int64_t> pieces;
    for (const MapRow::Piece& piece : row.pieces) pieces.insert(pieces.end(), {piece.size, piece.live});
    rows.push_back({to_string(row.device), row.segments, pieces});
  }
  return rows;
}

nlohmann::json page_run(const GrowthReport& report) {
  nlohmann::json frames = nlohmann::json::array(), maps = frames, findings = frames;
  const Film film = Watch::film_of(report);
  for (const Picture& picture : film.pictures()) {
    if (nlohmann::json map = page_map(picture.map); maps.empty() || maps.back() != map) maps.push_back(std::move(map));
    const MemoryBreakdown& parts = picture.parts;
    frames.push_back({{"at", picture.step},
                      {"parts",
                       {parts.parameters, parts.gradients, parts.optimizer_state, parts.saved_for_backward,
                        parts.other_tensors + parts.workspace}},
                      {"reserved", parts.reserved()},
                      {"peak", picture.peak},
                      {"map", maps.size() - 1}});
    if (picture.step == 0) continue;
    const MemorySample& sample = report.samples()[picture.step - 1];
    frames.back().update({{"nodes", sample.graph_nodes}, {"objects", sample.objects}});
    if (sample.foreign_bytes) frames.back()["heap"] = *sample.foreign_bytes;
  }
  for (const Finding& finding : report.findings()) findings.push_back(page_finding(finding));
  const GrowthRates& rates = report.per_step();
  return {{"label", ""},
          {"verdict", verdict_of(report)},
          {"tone", report.grows()        ? "bad"
                   : report.conclusive() ? "good"
                                         : ""},
          {"growth", report.grows() ? report.growth_per_step() : ""},
          {"unit", "step"},
          {"kinds", {"parameters", "gradients", "optimizer state", "saved for backward", "other tensors"}},
          {"side", rates.graph_nodes > 0     ? "nodes"
                   : rates.objects > 0       ? "objects"
                   : rates.foreign_bytes > 0 ? "heap"
                                             : ""},
          {"frames", frames},
          {"maps", maps},
          {"findings", findings}};
}

nlohmann::json page_section(std::string_view name, nlohmann::json runs, std::string_view lesson) {
  nlohmann::json section = {{"name", name}, {"runs", std::move(runs)}};
  if (!lesson.empty()) section["lesson"] = {{"name", lesson}, {"text", lesson_text(lesson)}};
  return section;
}

std::string page_html(const nlohmann::json& sections) {
  std::string html(embedded::page_html);
  const auto fill = [&](std::string_view mark, std::string_view text) {
    html.replace(html.find(mark), mark.size(), text);
  };
  fill("/*style*/", embedded::page_css);
  fill("/*script*/", text("{}{}{}{}", embedded::dom_js, embedded::charts_js, embedded::findings_js, embedded::page_js));
  fill("/*data*/", as_script_text(sections));  // last, since the data may hold anything
  return html;
}

}  // namespace detail

std::string GrowthReport::to_html() const {
  // No lesson is about a program's own heap.
  const bool taught = !findings_.empty() && (findings_[0].cause != Cause::foreign || !findings_[0].operation.empty());
  const char* lesson = taught ? detail::lesson_for(findings_[0].cause) : "";
  return detail::page_html(nlohmann::json::array(
      {detail::page_section("your loop", nlohmann::json::array({detail::page_run(*this)}), lesson)}));
}

void GrowthReport::write_html(const std::string& path) const { detail::write_file(path, to_html(), "write_html"); }

}  // namespace tally
