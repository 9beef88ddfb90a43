// `kept-tensors` with one holder, whose tensor is replaced by a larger one, as in `log = cat({log, x})`.
#include "tally/analysis/holder/causes.h"

namespace tally::detail {

Leaks find_swelling_tensors(const Evidence& evidence, Explained explained) {
  const OwnershipGraph& graph = evidence.graph;
  Leaks leaks;
  for (const Link& link : graph.links()) {
    if (!link.holder || std::ranges::count(evidence.swelling, link.holder) == 0 || explained.has_place(link.holder))
      continue;
    const VertexIds freed = graph.freed_without({link.to});
    leaks.push_back({.cause = Cause::kept_tensors,
                     .fix = Fix::bound_tensor,
                     .holder = link.holder,
                     .held = {link.to},
                     .freed = freed,
                     .path = graph.path({link.to}, evidence.heaviest(freed, link.to))});
    explained.add(leaks.back());
  }
  return leaks;
}

}  // namespace tally::detail
