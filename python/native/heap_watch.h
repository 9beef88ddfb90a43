// The native heap of one watch: it runs the windows, sets aside what Python objects keep, and names the rest.
#pragma once

#include "clock.h"
#include "keepers.h"
#include "python_allocator.h"

namespace tally::python {

class HeapWatch {
 public:
  HeapWatch(Host& host, bool is_strict);

  // Between two steps: these two, and in between any capture. The first returns whether it needs one.
  bool end_step();
  void begin_step(std::int64_t step);
  bool is_idle_in(std::int64_t step) const { return windows_.is_idle_in(step); }
  // In a capture, before the judge. `frames` are of a script that has ended.
  void put_piles_into(detail::Recording& recording, const detail::Look& look, bool is_final, nb::handle frames);
  // After the judge, if it has found lost references. Their line needs a window.
  void seek_lost_objects(const detail::Recording& recording);
  // Until a backward ends, what PyTorch's own threads allocate belongs to its line.
  void backward_begins();
  void backward_ends();
  void close();

  std::int64_t own_bytes() const;
  bool is_available() const { return windows_.is_available(); }

 private:
  bool has_unknown_keepers(std::span<const detail::HeapPile> piles) const;
  void name(std::span<const detail::HeapPile> piles);

  Host& host_;
  detail::HeapWindows windows_;
  PythonAllocatorHooks python_hooks_;
  std::map<detail::HeapPlace, Keeper> keepers_;
  std::map<detail::Birth, detail::NativePile> named_;
  bool is_due_ = false, has_piles_ = false;
  int searches_ = 0;  // for the line of lost objects
  bool seeks_lost_ = false;
};

}  // namespace tally::python
