// Whether Python objects keep the blocks that a window has recorded. Those that they keep are the walk's to explain.
#pragma once

#include <map>

#include "host.h"
#include "tally/analysis/process/heap_windows.h"

namespace tally::python {

enum class Keeper : std::uint8_t {
  nobody,
  nobody_and_reused,  // a tuple, list, dict or float: Python reuses their blocks, so the birth may be another object's
  c_code,             // the block is an object that the collector knows, and no other object refers to it
  python,
};

// By most of each place's bytes. It reads every object, so the other threads must be paused.
std::map<detail::HeapPlace, Keeper> find_keepers(const detail::HeapWindows& windows, Host& host, nb::handle frames);

}  // namespace tally::python
