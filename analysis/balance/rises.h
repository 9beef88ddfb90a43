// Which paths of a recording rise, by the floor rule, and by how much.
#pragma once

#include "tally/analysis/balance/recording.h"

namespace tally::detail {

struct Rise {
  enum class Of : std::uint8_t {
    items,  // a pile: more and more objects
    nodes,  // a history: more and more behind one tensor
    bytes,  // one value that is larger and larger
  };
  enum class State : std::uint8_t {
    rising,  // too few times yet to judge
    grows,
    let_go,  // it piled up, and the program released it while its loop went on
  };

  HolderId holder = no_holder;
  Of of = Of::items;
  State state = State::rising;
  std::int64_t since = 0, step = 0;  // of its first rise, and of its highest
  std::int64_t rises = 0;
  bool began_late = false;
  bool multiplies = false;  // the objects on its path do, and not only the items in them
  // What came between two captures, with all that it leads to. Counts that rose only once are left out.
  Tally gained = {};
  std::int64_t units = 0;  // of that, in items, nodes or bytes
  double period = 1;       // the steps from one unit to the next
  double pace = 0;         // the part of it that comes in one step
  Tally held = {};         // what the loop has added in all
  // Bytes that the meters put down to it: a payload that cannot be sized, and the holes that it pins in the heap.
  double payload_a_step = 0, holes_a_step = 0;

  double a_step(std::int64_t amount) const { return static_cast<double>(amount) * pace; }
  double bytes_a_step() const { return a_step(gained.bytes()) + payload_a_step + holes_a_step; }
  // From the step before its first rise.
  std::int64_t steps() const { return step - (began_late ? since - 1 : 0); }
  std::int64_t metered_bytes() const {
    return static_cast<std::int64_t>((payload_a_step + holes_a_step) * static_cast<double>(steps()));
  }
};

// The outermost of each, so that a list of records is one rise and not one for each field.
std::vector<Rise> find_rises(const Recording& recording);

// The path that continues this one with most of what it has gained, and so on to the end.
std::vector<HolderId> heaviest_below(const Recording& recording, const Rise& rise);

}  // namespace tally::detail
