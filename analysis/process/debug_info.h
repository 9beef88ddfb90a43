// Which source lines and functions an address in this process's code belongs to.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "tally/analysis/holder/finding.h"

namespace tally::detail {

struct CodePlace {
  std::string file, function;
  int line = 0;
};

// Reads each program or library when first asked about it, and keeps it. Not for several threads at once.
class DebugInfo {
 public:
  DebugInfo();
  ~DebugInfo();

  // Innermost first, with a place for each inlined call. Empty without debug information.
  std::vector<CodePlace> places_at(std::uintptr_t address);
  // For each return address. A library's symbols are read once for all of them.
  std::map<std::uintptr_t, NativeFrame> frames_at(std::span<const std::uintptr_t> returns);

 private:
  class Binary;
  Binary* binary_at(std::uintptr_t address);

  std::map<std::uintptr_t, std::unique_ptr<Binary>> binaries_;  // by their first addresses
  std::uint64_t unloaded_ = 0;                                  // libraries, since the process began
};

}  // namespace tally::detail
