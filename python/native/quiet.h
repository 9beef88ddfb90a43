#pragma once

#include <utility>

#include "host.h"
#include "tally/engine/core/unrecorded.h"

namespace tally::python {

// While the watcher runs Python code of its own, torch.compile must not compile it, the trace function must not see it,
// and the garbage collector must not run the script's finalizers in the middle of it.
class Quiet {
 public:
  explicit Quiet(bool pause_collector = true) : pauses_collector_(pause_collector) {
    if (pause_collector && pausers_++ == 0) collector_was_on_ = PyGC_Disable() != 0;
    ++in_all_threads_;
    if (depth_++ > 0 || !set_compiler.is_valid()) return;
    compiler_ = set_compiler(nb::none());
  }
  ~Quiet() {
    --depth_;
    --in_all_threads_;
    if (pauses_collector_ && --pausers_ == 0 && collector_was_on_) PyGC_Enable();
    if (!compiler_.is_valid() || compiler_.is_none()) return;
    const nb::error_scope keep_any_error;
    Py_XDECREF(PyObject_CallOneArg(set_compiler.ptr(), compiler_.ptr()));
  }
  Quiet(const Quiet&) = delete;
  Quiet& operator=(const Quiet&) = delete;

  static bool is_active() { return depth_ > 0; }
  // As the script has set it.
  static bool collector_is_on() { return pausers_ > 0 ? collector_was_on_ : PyGC_IsEnabled() != 0; }
  // After a fork, for the threads that it has left behind.
  static void end_others() {
    in_all_threads_ = depth_;
    if (depth_ == 0 && std::exchange(pausers_, 0) > 0 && collector_was_on_) PyGC_Enable();
  }
  static bool is_active_in_another_thread() { return in_all_threads_ > depth_; }
  static inline nb::handle set_compiler;  // Dynamo's set_eval_frame, which returns the callback that it replaced

 private:
  static inline thread_local int depth_ = 0;
  static inline int in_all_threads_ = 0, pausers_ = 0;
  static inline bool collector_was_on_ = false;
  detail::Unrecorded unrecorded_;
  bool pauses_collector_;
  nb::object compiler_;
};

}  // namespace tally::python
