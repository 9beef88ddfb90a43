// The observer: while it is on, it notes where each object is made and where each Ref is stored. It holds no reference
// and changes no result.
#pragma once

#include "tally/analysis/collect/lineage.h"
#include "tally/analysis/collect/stores.h"

namespace tally::detail {

// The tracer is on while any of these exists, and its records are dropped with the last.
class Tracing {
 public:
  // Without `stores`, it notes only what the verdict needs.
  explicit Tracing(bool stores = true);
  ~Tracing();
  Tracing(const Tracing&) = delete;
  Tracing& operator=(const Tracing&) = delete;

  // What happened in a step, besides births.
  struct Events {
    Vector<Death> deaths;
    Vector<Census::Swelling> swellings;
  };
  // Marks the start of a step, and replaces `events` by those of the last. From now on, it reports the deaths of
  // objects up to `last_survivor`. Handles on this thread's stack below the caller's frame cannot
  // outlive the step, so no stack is taken for them.
  void next_step(std::uint64_t last_survivor, Events& events);

 private:
  friend class Tracer;
  bool stores_;
  std::uint64_t last_survivor_ = 0;
  Vector<Death> deaths_;
};

// The stack of the operation that this thread is in, or else its own.
StackId current_site();

// The one that the user called, of those that this thread is in. It has no name outside any.
struct Operation {
  const char* name = nullptr;
  StackId site = 0;  // of its forward
  bool is_backward = false;
};
Operation outermost_operation();

// These are empty if the tracer is off.
std::vector<Store> traced_stores();
std::optional<StackId> swelling_family_of(const Storage& storage);

}  // namespace tally::detail
