// Hears Python's own allocator, which takes its small blocks from arenas and not from malloc.
#pragma once

namespace tally::python {

// Each watch says whether it needs the hooks, and they stay while any does. It needs the GIL.
class PythonAllocatorHooks {
 public:
  PythonAllocatorHooks() = default;
  ~PythonAllocatorHooks() { want(false); }
  PythonAllocatorHooks(const PythonAllocatorHooks&) = delete;
  PythonAllocatorHooks& operator=(const PythonAllocatorHooks&) = delete;

  void want(bool wanted);
  // False if another tool, such as tracemalloc, has taken them out since. Frees have then been missed.
  bool have_held() const;

 private:
  bool wants_ = false;
  int removals_ = 0;
};

}  // namespace tally::python
