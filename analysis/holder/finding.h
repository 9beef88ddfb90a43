#pragma once

#include <cstdint>
#include <iosfwd>
#include <optional>
#include <string>
#include <vector>

#include "tally/analysis/growth/sample.h"

namespace tally {

enum class Cause : std::uint8_t {
  history,         // a later step links to the graph that a holder carries
  kept_graphs,     // holders multiply, each with a graph of its own
  kept_tensors,    // holders multiply, with no graph
  pinned_view,     // small views keep large storages
  cycle,           // objects that only hold each other
  lost_reference,  // a count that no Ref explains
  foreign,         // the heap grows outside the ledger
  kept_objects,    // in a Python script: a container of things that are not tensors
  fragmentation,   // in a Python script: small blocks pin the holes that large ones leave
  shared_memory,   // in a Python script: tensors that another process sent are kept
  copy_on_access,  // in a forked worker: reading Python objects copies their pages
};

// "history", "kept-graphs" and so on.
const char* to_string(Cause cause);
std::ostream& operator<<(std::ostream& out, Cause cause);

struct SourceLine {
  std::string file = {};  // as it was compiled
  int line = 0;
  std::string text = {};  // empty if the file cannot be read
};

// One call in compiled code.
struct NativeFrame {
  std::string function = {};  // empty in a stripped library
  std::string library = {};   // its file's name, without the folder
  std::uint64_t offset = 0;   // of the call, as addr2line takes it
  std::string source = {};    // "work.cpp:12", if the library has debug information
};

// One leak.
struct Finding {
  Cause cause = Cause::history;
  // The user's line that stores the reference, then up to two of its callers. For a cycle it is the closing store; for
  // a lost reference, where it was last held; for `foreign`, where the memory is allocated or its operation
  // called. Empty if it is unknown.
  std::vector<SourceLine> lines = {};
  std::vector<std::string> path = {};  // from the holder towards the memory, with repeats folded
  std::string operation = {};          // for `foreign`: "NAME forward", "NAME backward", or empty for outside any
  // What letting go would free, with shared storage counted once.
  std::int64_t tensor_bytes = 0;
  std::int64_t host_bytes = 0;
  std::int64_t objects = 0;
  std::int64_t shared_bytes = 0;  // more tensor bytes, which go only once other findings are fixed too
  std::string fix = {};
  std::int64_t step = 0;  // when those were measured: earlier than the report if the holder has let go since
  std::int64_t shared_host_bytes = 0;
  GraphRamp ramp = {};  // how high it piles up, if it is let go now and then
  // A hook whose captures cannot be seen, and may own the holder.
  std::optional<SourceLine> possible_cycle = {};
  std::string lesson = {};  // the scenario with the same symptom, if there is one
  // Of a Python script: the variable or attribute, and the line of a library that stores there for the user's line.
  std::string holder = {};
  std::optional<SourceLine> library_line = {};
  bool line_is_a_guess = false;                // from the source alone, since the store was not seen to run
  std::string process = {};                    // of a watched job, unless it is the script's own
  std::vector<NativeFrame> native_stack = {};  // that allocates, for a leak in native code; innermost first
  std::int64_t device_bytes = 0;               // in a Python script, the part of `tensor_bytes` that is on a device
};

std::string to_string(const Finding& finding);
std::ostream& operator<<(std::ostream& out, const Finding& finding);

}  // namespace tally
