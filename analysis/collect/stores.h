// Where each live reference to a tensor, a hook or a user's object was stored.
#pragma once

#include <array>
#include <limits>
#include <vector>

#include "tally/analysis/collect/notes.h"
#include "tally/engine/core/ref.h"

namespace tally::detail {

// One handle. Objects go by serial number, and handles by an address that is never read through.
struct Store {
  std::uintptr_t address;
  std::uint64_t target;
  std::uint64_t hook;    // the hook whose callable holds it, or 0
  std::uint64_t order;   // later stores have higher numbers
  std::uint64_t newest;  // the newest serial number when the reference was made
  StackId site;          // 0 for a short-lived local
  StackId made_at;       // where the reference was made, however it has been moved since
  StackId moved_from;    // the first container that it was moved out of, or 0
};

// The caller locks it.
class StoreTable {
 public:
  struct Event {
    const Handle& handle;
    const Handle* source;
    bool moved;
    StackId stack;  // 0 if the handle is a short-lived local, or holds nothing that is traced
    bool is_on_a_stack;
    bool target_is_new;  // made in this step
  };

  void next_step() { ++step_; }
  void set(const Event& event);
  void forget(const Handle& handle) { keep_spare(records_.extract(&handle)); }
  void give_to_hook(const Handle& handle, const Object& hook);

  // The last store in an earlier step through which this handle got its object, or 0.
  StackId carried_by(const Handle& handle) const;
  std::vector<Store> stores() const;

 private:
  // A handle inherits its source's record, and adds its own stack unless it is a short-lived local.
  struct Record {
    std::uint64_t target = 0, hook = 0, order = 0, newest = 0;
    std::int64_t step = 0;
    std::int64_t first_step = -1;  // of the first store in its line, if that was traced
    StackId stack = 0, earlier = 0, first = 0;
    StackId carried = 0;  // the last store in an earlier step
    StackId made_at = 0, moved_from = 0;
    bool contained = false;  // it has been somewhere other than a stack
    bool local = false;
  };
  // The ages, in steps, of the handles that one stack has moved. To move several ages is the work of a container, such
  // as erase, resize or sort, and no store.
  struct MovedAges {
    std::int64_t youngest = std::numeric_limits<std::int64_t>::max(), oldest = 0;
    bool are_mixed() const { return oldest >= 2 && youngest < oldest; }
  };

  using Records = Table<const Handle*, Record>;

  Record& place_record(const Handle& handle, Records::iterator source, bool moved);
  Records::node_type take_spare();
  void keep_spare(Records::node_type entry);
  StackId site_of(const Record& record) const;
  StackId carried_by(const Record& record) const { return record.step < step_ ? site_of(record) : record.carried; }

  Records records_;
  std::array<Records::node_type, 16> spares_;
  std::size_t spare_count_ = 0;
  Vector<MovedAges> moved_;  // by stack
  std::uint64_t order_ = 0;
  std::int64_t step_ = 0;
};

}  // namespace tally::detail
