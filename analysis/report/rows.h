// The layout of every report: a label, and its text beside it.
#pragma once

#include <string>
#include <vector>

#include "tally/engine/core/fail.h"

namespace tally::detail {

struct TextRow {
  std::string label;  // empty if it continues the row above
  std::string text;
};
using TextRows = std::vector<TextRow>;

inline std::string to_string(const TextRows& rows) {
  std::string lines;
  for (const TextRow& row : rows) lines += text("  {:<10} {}\n", row.label, row.text);
  return lines;
}

// "1 block", "2 blocks"
inline std::string with_noun(std::int64_t count, const char* noun) {
  return text("{} {}{}", count, noun, count == 1 ? "" : "s");
}

}  // namespace tally::detail
