// The rows as a table, as JSON and as a page.
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <sstream>

#include "row.h"
#include "tally/analysis/report/colour.h"
#include "tally/engine/core/file.h"

namespace cli {
namespace {

constexpr std::size_t page_width = 116;
constexpr std::string_view example_scenario = "accumulated-loss";  // the commonest leak, and the easiest to read

std::size_t characters(const std::string& text) {
  return std::count_if(text.begin(), text.end(), [](char c) { return (c & 0xC0) != 0x80; });
}

void print_wrapped(const std::string& note) {
  const std::size_t table = note.find('\n');  // later lines are laid out already
  std::istringstream words(note.substr(0, table));
  std::string line = " ";
  for (std::string word; words >> word; line += " " + word) {
    if (characters(line) + 1 + characters(word) <= page_width || characters(line) <= 3) continue;
    fmt::print("{}\n", line);
    line = "   ";
  }
  fmt::print("{}{}\n", line, note.substr(std::min(table, note.size())));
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
    fmt::print("{}\n", tally::detail::coloured(cells.back(), STDOUT_FILENO));
  }
}

void print_details(const Row& row) {
  if (!row.notes.empty() || !row.findings.empty()) fmt::print("\n{} ({})\n", row.scenario, row.variant);
  for (const std::string& note : row.notes) print_wrapped(note);
  for (const std::string& finding : row.findings) fmt::print("\n{}", tally::detail::coloured(finding, STDOUT_FILENO));
}

// A note that every row has qualifies the whole table, as that meta's figures are a prediction does.
void print_common_notes(const std::vector<Row>& rows) {
  for (const std::string& note : rows.front().notes) {
    if (std::ranges::all_of(rows, [&](const Row& row) { return std::ranges::count(row.notes, note) > 0; }))
      print_wrapped(note);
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
  for (const Row& row : rows) print_details(row);
  if (rows.size() <= 2) return;
  fmt::print("\n");
  print_verdicts(rows);
}

void print_overview(const std::vector<Row>& rows) {
  print_verdicts(rows);
  print_common_notes(rows);
  // If something went wrong, that matters more than the example.
  auto shown = std::ranges::find(rows, false, &Row::as_expected);
  if (shown == rows.end()) {
    shown = std::ranges::find_if(
        rows, [](const Row& row) { return row.scenario == example_scenario && !row.findings.empty(); });
  }
  if (shown != rows.end()) print_details(*shown);
  fmt::print(
      "\nTo see the other findings and notes, name a scenario, or ask for all of them:\n"
      "  tally run hidden-state   or, from a checkout,   scripts/run run hidden-state\n"
      "  tally run --details      or, from a checkout,   scripts/run --details\n");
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
