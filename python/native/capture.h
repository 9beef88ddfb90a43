// Puts walks into a recording, in which a path keeps its number from one capture to the next.
#pragma once

#include "walk.h"

namespace tally::python {

class Capturer {
 public:
  using Tallies = std::vector<std::pair<HolderId, Tally>>;
  // The paths that hold enough to list. It adds those that are new to the recording.
  Tallies list(Host& host, Walk& walk, detail::Recording& recording, std::int64_t step);

  PathKey key_of(HolderId id) const { return keys_[id]; }
  // Of this path and those above it.
  std::map<HolderId, std::vector<Spot>> spots_on(Walk& walk, const detail::Recording& recording, HolderId id) const;

  GraphMemory graphs;

 private:
  void describe(Host& host, Walk& walk, PathId id, const Tally& all, detail::Holder& holder, std::int64_t step);

  std::unordered_map<PathKey, HolderId> ids_;
  std::vector<PathKey> keys_;
};

// The paths that keep these objects alive, in words.
std::vector<std::string> ways_to(Host& host, nb::handle targets);

}  // namespace tally::python
