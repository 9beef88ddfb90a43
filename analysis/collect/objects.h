// Copies the live objects, and the references between them, into plain data.
#pragma once

#include "tally/analysis/collect/births.h"
#include "tally/analysis/collect/tracer.h"
#include "tally/analysis/holder/evidence.h"

namespace tally::detail {

struct LiveObjects {
  Evidence evidence;
  std::vector<std::uint64_t> serials;  // of each vertex

  VertexId find(std::uint64_t serial) const;  // nobody if it is dead
};

LiveObjects collect_objects(const Trace& trace, const Births& births = {});

}  // namespace tally::detail
