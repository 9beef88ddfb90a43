// The one window through which the analysis watches the engine. With no observer, an event is a load and a branch.
#pragma once

#include <atomic>

#include "tally/engine/core/object.h"

namespace tally::detail {

// Events arrive on the thread that caused them. An observer holds no reference and must outlive every thread.
class Observer {
 public:
  // `handle` has just been constructed or assigned, from `source` if that is not null, and held `old`
  // before. A handle that is and was empty makes no event.
  virtual void handle_set(const Handle& /*handle*/, const Object* /*old*/, const Handle* /*source*/,
                          bool /*moved*/) noexcept {}
  virtual void handle_destroyed(const Handle& /*handle*/) noexcept {}
  // Its reference is about to pass to a raw pointer.
  virtual void handle_released(const Handle& /*handle*/) noexcept {}

  virtual void object_made(const Object& /*object*/) noexcept {}
  virtual void object_dying(const Object& /*object*/) noexcept {}
  // The handles that are set between these two belong to the hook, wherever its callable keeps them.
  virtual void hook_begins() noexcept {}
  virtual void hook_ends(const Object* /*hook*/) noexcept {}

  // A recorded operation links to `node`, the history of the tensor behind `input`.
  virtual void history_used(const Handle& /*input*/, const Object& /*node*/) noexcept {}
  // An in-place operation has given this tensor a new node.
  virtual void history_rewritten(const Object& /*tensor*/) noexcept {}

  // `node` is the one whose backward this is, or null in a forward.
  virtual void operation_begins(const char* /*name*/, const Object* /*node*/) noexcept {}
  virtual void operation_reads(const Handle& /*tensor*/) noexcept {}
  virtual void operation_writes(const Object& /*storage*/) noexcept {}
  virtual void operation_ends() noexcept {}
  virtual void node_ran(const Object& /*node*/) noexcept {}
  virtual void node_recorded(const Object& /*node*/) noexcept {}
  virtual void backward_begins() noexcept {}
  virtual void backward_ends(bool /*retains_graph*/) noexcept {}

  // For an error message: "train.cpp:57", where this node was made, or empty if that is not known.
  virtual std::string line_of(const Object& /*node*/) { return {}; }
  // For the error of an allocator that has just refused a request: the lines that made what is alive.
  virtual std::string lines_at_refusal() { return {}; }

 protected:
  ~Observer() = default;
};

extern std::atomic<Observer*> active_observer;

inline Observer* observer() noexcept { return active_observer.load(std::memory_order_acquire); }

// Brackets one operation for the observer.
class ObservedOperation {
 public:
  explicit ObservedOperation(const char* name, const Object* node = nullptr) : observer_(observer()) {
    if (observer_) observer_->operation_begins(name, node);
  }
  ~ObservedOperation() {
    if (observer_) observer_->operation_ends();
  }
  ObservedOperation(const ObservedOperation&) = delete;
  ObservedOperation& operator=(const ObservedOperation&) = delete;

 private:
  Observer* observer_;
};

class ObservedBackward {
 public:
  explicit ObservedBackward(bool retains_graph) : observer_(observer()), retains_graph_(retains_graph) {
    if (observer_) observer_->backward_begins();
  }
  ~ObservedBackward() {
    if (observer_) observer_->backward_ends(retains_graph_);
  }
  ObservedBackward(const ObservedBackward&) = delete;
  ObservedBackward& operator=(const ObservedBackward&) = delete;

 private:
  Observer* observer_;
  bool retains_graph_;
};

}  // namespace tally::detail
