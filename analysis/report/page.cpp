#include "tally/analysis/report/page.h"

#include <page_files.h>

#include "tally/analysis/report/lessons.h"
#include "tally/analysis/report/page_json.h"
#include "tally/analysis/report/peak_text.h"

namespace tally::detail {
namespace {

nlohmann::json page_data(std::span<const PageSection> sections) {
  nlohmann::json data = nlohmann::json::array();
  for (const PageSection& section : sections) {
    data.push_back({{"name", section.name}, {"runs", section.runs}});
    if (section.lesson.empty()) continue;
    data.back()["lesson"] = {{"name", section.lesson}, {"text", lesson_text(section.lesson)}};
  }
  return data;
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

std::optional<PagePeak> page_peak(const Peaks& peaks) {
  PagePeak shown = {.title = peaks.shortage ? "When memory ran out" : "The peak"};
  for (const TextRow& row : peaks.shortage ? rows_of_shortage(peaks) : rows_of_highest(peaks, Detail::many_lines))
    shown.rows.emplace_back(row.label, row.text);
  if (shown.rows.empty()) return {};
  const Peak peak = peaks.shortage ? peaks.shortage->alive : peaks.highest.value_or(Peak());
  shown.kinds.assign(role_names.begin(), role_names.end());
  if (!peak.parts) shown.kinds.back() = "tensors";
  shown.course = peak.course;
  for (const Peak::Module& module : peak.modules) shown.modules.emplace_back(module.name, module.parts);
  if (peaks.shortage) shown.asked = peaks.shortage->asked;
  return shown;
}

std::string page_html(std::span<const PageSection> sections) {
  std::string html(embedded::page_html);
  const auto fill = [&](std::string_view mark, std::string_view text) {
    html.replace(html.find(mark), mark.size(), text);
  };
  fill("/*style*/", embedded::page_css);
  std::string script;
  for (const std::string_view file :
       {embedded::dom_js, embedded::charts_js, embedded::blocks_js, embedded::graph_layout_js, embedded::graph_js,
        embedded::stage_js, embedded::findings_js, embedded::peak_js, embedded::lesson_js, embedded::screens_js,
        embedded::page_js}) {
    script += file;
  }
  fill("/*script*/", script);
  fill("/*data*/", as_script_text(page_data(sections)));  // last, since the data may hold anything
  return html;
}

}  // namespace tally::detail
