#include "tally/analysis/holder/source.h"

#include "tally/engine/core/fail.h"

namespace tally::detail {

void SourceTable::add(HolderKey key, std::vector<SourceLine> lines, std::string name) {
  std::string spelling = name;
  for (const SourceLine& line : lines) spelling += text(" {}:{}", line.file, line.line);
  // Without debug information, each stack is a place of its own.
  const HolderKey place = spelling.empty() ? key : places_.try_emplace(spelling, key).first->second;
  entries_[key] = {std::move(lines), std::move(name), place};
}

const SourceTable::Entry& SourceTable::at(HolderKey key) const {
  static const Entry unknown;
  const auto entry = entries_.find(key);
  return entry == entries_.end() ? unknown : entry->second;
}

std::string short_name(const SourceLine& line) {
  return text("{}:{}", line.file.substr(line.file.find_last_of("/\\") + 1), line.line);
}

}  // namespace tally::detail
