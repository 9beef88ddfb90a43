// `foreign`: blocks of the heap pile up under some stack.
#pragma once

#include "tally/analysis/holder/diagnose.h"

namespace tally::detail {

// What piles up under one place in the code.
struct NativePile {
  std::vector<SourceLine> lines = {};  // the user's own, innermost first
  std::optional<SourceLine> library_line = {};
  std::string operation = {};
  std::vector<NativeFrame> native_stack = {};
  std::string cache = {};  // the known one that its frames belong to, by name
  double rate = 0;         // bytes a step
  std::int64_t since = 0, bytes = 0, rises = 0;
  bool began_late = false;
  bool multiplies = false;  // or else one block gets larger
  bool slows_down = false;
  bool is_container = false;  // which doubles, and fills its room in between
  bool is_objects = false;    // of Python, to which no other object refers
};

// Takes out the piles of known caches that are within their bounds, and writes a note on each cache. Returns their
// rate.
double excuse_known_caches(std::vector<NativePile>& piles, std::vector<std::string>& notes);

// One for each line, with the stack of its heaviest pile. Largest first.
std::vector<NativePile> merged_by_line(std::vector<NativePile> piles);

Diagnosis diagnosis_of(const NativePile& pile, std::int64_t step);

}  // namespace tally::detail
