// Copies the live objects, and the references between them, into plain data.
#pragma once

#include "tally/analysis/holder/evidence.h"

namespace tally::detail {

// Tells an object's step of birth and its family.
struct Births {
  // The newest serial number at the end of each of the last steps, the latest last. Older objects are in the census.
  using StepEnds = std::array<std::uint64_t, survivor_age + 1>;
  const Census* census = nullptr;  // null outside a check
  StepEnds step_ends = {};
};

struct LiveObjects {
  Evidence evidence;                   // without source lines, which are slow to look up
  std::vector<std::uint64_t> serials;  // of each vertex

  VertexId find(std::uint64_t serial, VertexId near = 0) const;  // nobody if it is dead
};

LiveObjects collect_objects(const Births& births = {});

}  // namespace tally::detail
