#include "python_allocator.h"

#include <Python.h>

#include <atomic>

#include "tally/analysis/process/heap_hooks.h"

namespace tally::python {
namespace {

using detail::Allocator, detail::HeapCall;

int users = 0, removals = 0;

// The context stays that of the allocator below, so a thread that reads the two in between still gets a pair.
template <PyMemAllocatorDomain Domain, Allocator Kind>
struct Hooks {
  static inline PyMemAllocatorEx below = {};
  static inline bool is_set = false;
  static inline std::atomic<bool> was_called = false;

  static void* allocate(void* context, std::size_t bytes) {
    HeapCall call(Kind);
    return call.allocated(below.malloc(context, bytes), bytes);
  }
  static void* allocate_zeros(void* context, std::size_t count, std::size_t size) {
    HeapCall call(Kind);
    return call.allocated(below.calloc(context, count, size), count * size);
  }
  static void* reallocate(void* context, void* block, std::size_t bytes) {
    HeapCall call(Kind);
    call.frees(block);
    return call.allocated(below.realloc(context, block, bytes), bytes);
  }
  static void release(void* context, void* block) {
    HeapCall call(Kind);
    was_called.store(true, std::memory_order_relaxed);
    call.frees(block);
    below.free(context, block);
  }

  // Another tool may have put its hooks over ours, and they then stay until it has taken its own out.
  static void turn(bool on) {
    PyMemAllocatorEx top;
    PyMem_GetAllocator(Domain, &top);
    if (is_set && top.free != release) {
      was_called = false;
      top.free(top.ctx, top.malloc(top.ctx, 1));
      is_set = was_called;
      removals += is_set ? 0 : 1;
    }
    if (on && !is_set) {
      below = top;
      PyMemAllocatorEx hooks = {top.ctx, allocate, allocate_zeros, reallocate, release};
      PyMem_SetAllocator(Domain, &hooks);
      is_set = true;
    } else if (!on && top.free == release) {
      PyMem_SetAllocator(Domain, &below);
      is_set = false;
    }
  }
};

void turn_hooks() {
  Hooks<PYMEM_DOMAIN_MEM, Allocator::python_buffers>::turn(users > 0);
  Hooks<PYMEM_DOMAIN_OBJ, Allocator::python_objects>::turn(users > 0);
}

}  // namespace

void PythonAllocatorHooks::want(bool wanted) {
  if (!wanted && !wants_) return;
  users += int{wanted} - int{std::exchange(wants_, wanted)};
  turn_hooks();
  removals_ = removals;
}

bool PythonAllocatorHooks::have_held() const {
  if (wants_) turn_hooks();
  return !wants_ || removals_ == removals;
}

}  // namespace tally::python
