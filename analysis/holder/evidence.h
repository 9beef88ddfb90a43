// All that a diagnosis is given, and the questions that more than one cause asks of it.
#pragma once

#include <map>

#include "tally/analysis/growth/judge.h"
#include "tally/analysis/holder/graph.h"

namespace tally::detail {

struct Evidence {
  // A step computed from something that an earlier step had left with `holder`: a node, or a storage that swells.
  struct Carry {
    HolderKey holder;
    VertexId object;
  };

  OwnershipGraph graph;
  SourceTable sources = {};
  std::vector<Carry> carries = {};
  std::int64_t steps = 0;
  // By family: what the verdict holds against it, and the longest life of a member that has died.
  std::vector<Suspicion> suspicions = {};
  std::vector<std::int64_t> longest_lives = {};

  bool is_from_the_loop(VertexId id) const { return graph[id].born > 0; }
  const Suspicion& suspicion_of(VertexId id) const;
  // The largest storage or, where there is none, the last of the list.
  VertexId heaviest(const VertexIds& among, VertexId otherwise) const;
};

// Every holder and site that it mentions, once.
std::vector<HolderKey> keys_in(const Evidence& evidence);

// The objects that make the suspect families grow. Only their holders are named.
class Pile {
 public:
  // If `lenient`, any holder of objects from two steps will do.
  Pile(const Evidence& evidence, bool lenient);

  // Whether a holder of these keeps the pile from its bottom to its top. A bounded buffer has only the newest objects,
  // and a cache that has stopped filling only the oldest. A tensor also counts as the node that it holds.
  bool is_held_by(const VertexIds& held) const;
  bool is_lenient() const { return lenient_; }

 private:
  struct Position {
    bool in_pile = false, near_bottom = false, near_top = false;
  };
  void add(VertexIds members);

  const Evidence& evidence_;
  bool lenient_;
  std::vector<Position> positions_;
};

// The references that one place in the program is answerable for.
struct Suspect {
  HolderKey holder = 0;
  VertexIds held;
  Links links;
};

class Suspects : public std::map<HolderKey, Suspect> {
 public:
  explicit Suspects(const SourceTable& sources) : sources_(sources) {}
  void add(HolderKey holder, VertexId held, const Link* link = nullptr);

 private:
  const SourceTable& sources_;
};

}  // namespace tally::detail
