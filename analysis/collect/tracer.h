// The observer: while it is on, it records where each Ref was stored. It holds no reference and changes no result.
#pragma once

#include <cstdint>
#include <vector>

#include "tally/analysis/collect/stacks.h"
#include "tally/analysis/holder/diagnose.h"
#include "tally/engine/core/object.h"

namespace tally::detail {

// All that has been recorded. Objects go by serial number, and handles by an address that is never read through.
struct Trace {
  struct Store {
    std::uintptr_t address;
    std::uint64_t target;
    std::uint64_t hook;   // the hook whose callable holds it, or 0
    std::uint64_t order;  // later stores have higher numbers
    StackId site;         // 0 for a short-lived local
    StackId made_at;      // where the reference was made, however it has been moved since
    StackId moved_from;   // the first container that it was moved out of, or 0
  };
  // A step linked to the history that an earlier step had left at `site`.
  struct Carry {
    StackId site;
    std::uint64_t node;
  };

  std::vector<Store> stores;
  std::vector<Carry> carries;
  std::vector<HeapRise> heap;
  std::vector<StackId> swelling;  // sites that store ever larger tensors
};

// Tracing is on while any of these exists, and its records are dropped with the last.
class Tracing {
 public:
  Tracing();
  ~Tracing();
  Tracing(const Tracing&) = delete;
  Tracing& operator=(const Tracing&) = delete;

  // Marks the start of a step. Handles on this thread's stack below the caller's frame cannot outlive the step, so no
  // stack is taken for them. `measure_heap` asks for the heap to be read around each operation, which is slow, and the
  // result says whether it will be.
  bool next_step(bool measure_heap);
};

// Empty if tracing is off.
Trace current_trace();

// Where a node or a user's object was made, or an object's reference was released, or a tensor of an earlier step was
// given new history in place.
StackId noted_site(const Object& object);

}  // namespace tally::detail
