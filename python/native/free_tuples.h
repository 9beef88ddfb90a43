// Python keeps up to 2,000 freed tuples of each short length, and counts them as blocks in use. A loop can take
// hundreds of steps to fill those lists, and looks like a leak meanwhile.
#pragma once

#include "host.h"

namespace tally::python {

// No call tells their number, so this takes tuples until one has to be allocated, and then gives them all back.
inline std::int64_t count_free_tuples() {
  constexpr Py_ssize_t longest = 20;
  static PyMemAllocatorEx own;
  static bool has_allocated;
  PyMem_GetAllocator(PYMEM_DOMAIN_OBJ, &own);
  PyMemAllocatorEx spy = own;
  spy.malloc = [](void* context, std::size_t size) { return has_allocated = true, own.malloc(context, size); };
  PyMem_SetAllocator(PYMEM_DOMAIN_OBJ, &spy);
  nb::object chain = nb::none();  // each holds the one before it
  std::int64_t taken = 0;
  for (Py_ssize_t length = 1; length <= longest; ++length) {
    // NOLINTNEXTLINE(bugprone-infinite-loop): the spy sets it
    for (has_allocated = false; !has_allocated; ++taken) {
      PyObject* next = PyTuple_New(length);
      if (next) PyTuple_SET_ITEM(next, 0, std::exchange(chain, nb::steal(next)).release().ptr());
    }
  }
  PyMem_SetAllocator(PYMEM_DOMAIN_OBJ, &own);
  if (PyErr_Occurred()) throw nb::python_error();
  return taken - longest;
}

}  // namespace tally::python
