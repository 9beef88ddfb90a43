// All that a diagnosis is given, and the questions that more than one cause asks of it.
#pragma once

#include <map>

#include "tally/analysis/holder/graph.h"

namespace tally::detail {

struct Evidence {
  // A step linked to the history that an earlier step had left with `holder`.
  struct Carry {
    HolderKey holder;
    VertexId node;
  };

  OwnershipGraph graph;
  SourceTable sources = {};
  std::vector<Carry> carries = {};
  std::vector<HolderKey> swelling = {};  // holders that store ever larger tensors
  std::int64_t steps = 0;
  std::int64_t traced_from = 0;  // the holders of what was born after this step are known
  bool lenient = false;          // any holder with survivors of two steps is a suspect

  bool is_traced(VertexId id) const { return graph[id].born > traced_from; }
  // Whether a holder of these objects is a leak, and not a bounded buffer or a warm-up.
  bool piles_up(const VertexIds& held) const;
  // Tracing starts late, so older objects have no recorded holder. One counts as this holder's if it has the same label
  // as one that it holds, and a reference that nothing explains.
  VertexIds untraced_like(const VertexIds& held) const;
  // The largest storage or, where there is none, the last of the list.
  VertexId heaviest(const VertexIds& among, VertexId otherwise) const;
};

// The references that one place in the program is answerable for.
struct Suspect {
  HolderKey holder = 0;
  VertexIds held;
  std::vector<const Link*> links;
};

class Suspects : public std::map<HolderKey, Suspect> {
 public:
  explicit Suspects(const SourceTable& sources) : sources_(sources) {}
  void add(HolderKey holder, VertexId held, const Link* link = nullptr);

 private:
  const SourceTable& sources_;
};

}  // namespace tally::detail
