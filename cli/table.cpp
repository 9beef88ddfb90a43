// The rows as a table, as JSON and as a page.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <sstream>

#include "row.h"
#include "tally/engine/core/file.h"

namespace cli {
namespace {

constexpr std::size_t page_width = 116;

std::size_t characters(const std::string& text) {
  return std::count_if(text.begin(), text.end(), [](char c) { return (c & 0xC0) != 0x80; });
}

void print_wrapped(const std::string& note) {
  std::istringstream words(note);
  std::string line = " ";
  for (std::string word; words >> word; line += " " + word) {
    if (characters(line) + 1 + characters(word) <= page_width || characters(line) <= 3) continue;
    fmt::print("{}\n", line);
    line = "   ";
  }
  fmt::print("{}\n", line);
}

void print_verdicts(const std::vector<Row>& rows) {
  using Cells = std::array<std::string, 5>;
  std::vector<Cells> lines = {{"scenario", "variant", "growth a step", "memory", "verdict"}};
  for (const Row& row : rows) lines.push_back({row.scenario, row.variant, row.growth, row.curve, row.verdict});
  std::array<std::size_t, 5> widths = {};
  for (const Cells& cells : lines) {
    for (std::size_t i = 0; i < cells.size(); ++i) widths[i] = std::max(widths[i], characters(cells[i]));
  }
  for (const Cells& cells : lines) {
    for (std::size_t i = 0; i + 1 < cells.size(); ++i) {
      fmt::print("{}{}", cells[i], std::string(widths[i] + 2 - characters(cells[i]), ' '));
    }
    fmt::print("{}\n", cells.back());
  }
}

void print_details(const std::vector<Row>& rows) {
  for (const Row& row : rows) {
    if (!row.notes.empty() || !row.findings.empty()) fmt::print("\n{} ({})\n", row.scenario, row.variant);
    for (const std::string& note : row.notes) print_wrapped(note);
    for (const std::string& finding : row.findings) fmt::print("\n{}", finding);
  }
}

}  // namespace

std::string sparkline(const std::vector<double>& series) {
  constexpr std::array blocks = {"▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
  constexpr std::size_t width = 12;
  if (series.empty()) return std::string(width, ' ');
  const auto [low, high] = std::minmax_element(series.begin(), series.end());
  std::string line;
  for (std::size_t i = 0; i < width; ++i) {
    const double value = series[i * (series.size() - 1) / (width - 1)];
    line += blocks[*high > *low ? std::lround((value - *low) / (*high - *low) * (blocks.size() - 1)) : 0];
  }
  return line;
}

void print_table(const std::vector<Row>& rows) {
  // Many scenarios' details would scroll the table off the screen, so then it comes last.
  if (rows.size() <= 2) print_verdicts(rows);
  print_details(rows);
  if (rows.size() <= 2) return;
  fmt::print("\n");
  print_verdicts(rows);
}

void print_json(const std::vector<Row>& rows) {
  for (std::size_t i = 0; i < rows.size(); ++i) fmt::print("{}{}", i == 0 ? "[" : ",\n ", rows[i].json);
  fmt::print("]\n");
}

void write_report(const std::vector<Row>& rows, const std::string& path) {
  std::vector<detail::PageSection> sections;
  for (const Row& row : rows) {
    if (sections.empty() || sections.back().name != row.scenario) {
      sections.push_back({.name = row.scenario, .lesson = row.scenario});
    }
    sections.back().runs.push_back(row.page);
  }
  detail::write_file(path, detail::page_html(sections), "--report");
}

}  // namespace cli
