#pragma once

#include <cstdint>
#include <string>

#include "tally/engine/core/bytes.h"
#include "tally/engine/core/error.h"

namespace cli {

// The value of --memory-limit. `example` is the size that the command's help suggests.
inline std::int64_t parse_memory_limit(const std::string& text, const std::string& example) {
  constexpr std::int64_t least = 1024;  // whoever types 16 means GiB, not bytes
  const std::int64_t bytes = tally::parse_bytes(text);
  if (bytes >= least) return bytes;
  throw tally::Error("[--memory-limit] expected a size with a unit, such as " + example + ", got " + text);
}

}  // namespace cli
