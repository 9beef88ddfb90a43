#include "tally/analysis/report/colour.h"

#include <unistd.h>

#include <cctype>
#include <cstdlib>
#include <fstream>
#include <iostream>
#include <sstream>

namespace tally::detail {
namespace {

void paint(std::string& line, std::size_t start, std::size_t length, std::string_view colour) {
  line.insert(start + length, "\x1b[0m").insert(start, colour);
}

// Verdicts stand in lines with no indent, and a finding's line in a row whose label ends with "at".
void paint_line(std::string& line) {
  constexpr std::string_view red = "\x1b[1;31m", green = "\x1b[1;32m", yellow = "\x1b[1;33m";
  constexpr std::size_t after_label = 13;
  if (line.starts_with(' ')) {
    const std::size_t at = line.substr(0, after_label).find(" at ");
    if (at != line.npos && at > 2 && line.size() > after_label)
      paint(line, after_label, line.size() - after_label, yellow);
    return;
  }
  for (const std::string_view word : {"out of memory", "GROWS", "RAMPS", "flat"}) {
    const std::size_t at = line.find(word), end = at + word.size();
    if (at == line.npos || (at > 0 && line[at - 1] != ' ') || std::isalpha(static_cast<unsigned char>(line[end])))
      continue;
    return paint(line, at, word.size(), word == "flat" ? green : red);
  }
}

}  // namespace

std::string coloured(const std::string& text, int descriptor) {
  const auto setting = [](const char* name) {
    const char* value = std::getenv(name);
    return std::string_view(value ? value : "");
  };
  if (!isatty(descriptor) || !setting("NO_COLOR").empty() || setting("TERM") == "dumb") return text;
  std::istringstream lines(text);
  std::string painted;
  for (std::string line; std::getline(lines, line); painted += lines.eof() ? line : line + '\n') paint_line(line);
  return painted;
}

std::ostream& print_coloured(std::ostream& out, const std::string& text) {
  // A stream that has been pointed elsewhere, as tests do, has a buffer of a string or a file.
  const bool is_redirected = dynamic_cast<std::stringbuf*>(out.rdbuf()) || dynamic_cast<std::filebuf*>(out.rdbuf());
  if (is_redirected || (&out != &std::cout && &out != &std::cerr)) return out << text;
  return out << coloured(text, &out == &std::cout ? STDOUT_FILENO : STDERR_FILENO);
}

}  // namespace tally::detail
