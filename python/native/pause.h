// Holds the script's other threads still. PyTorch works without the GIL, so only then is a tensor safe to read.
#pragma once

#include <chrono>
#include <functional>

#include "host.h"

namespace tally::python {

class Pause {
 public:
  // Each of the others stops at its next line, or is found to be waiting outside PyTorch. One that is in an operation
  // or a backward must finish that first, which may take longer than `patience`.
  Pause(Host& host, std::chrono::milliseconds patience);
  ~Pause();
  Pause(const Pause&) = delete;
  Pause& operator=(const Pause&) = delete;

  bool holds() const { return holds_; }

  static bool is_on();
  // The trace function calls this first.
  static void wait_here();
  // The thread counts as stopped meanwhile.
  static void wait_while(const std::function<bool()>& must_wait);
  // So that they get a turn before this thread's next step.
  static void let_others_go();

  // At its exit, Python ends a daemon thread as it takes the GIL back, which no destructor of ours would survive. So
  // this waits for those that are in the watcher, and from then on the watcher turns them away.
  static void see_others_out();
  static bool is_shut_out();

 private:
  bool holds_ = true, is_outermost_ = false, uses_profiler_ = false;
};

}  // namespace tally::python
