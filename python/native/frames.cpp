#include "frames.h"

#include <frameobject.h>
#include <pthread.h>
#if PY_MINOR_VERSION == 11
#include <internal/pycore_frame.h>
#elif PY_MINOR_VERSION >= 15
#define Py_BUILD_CORE
#include <internal/pycore_frame.h>
#include <internal/pycore_interpframe_structs.h>
#endif

namespace tally::python {
namespace {

PyFrameObject* as_frame(nb::handle frame) { return reinterpret_cast<PyFrameObject*>(frame.ptr()); }

template <class Test>
bool any_thread(const Test& test) {
  for (PyThreadState* thread = PyInterpreterState_ThreadHead(PyInterpreterState_Get()); thread;
       thread = PyThreadState_Next(thread)) {
    if (test(thread)) return true;
  }
  return false;
}

int instruction_of(nb::handle frame) {
#if PY_MINOR_VERSION == 10
  return as_frame(frame)->f_lasti;
#else
  return PyFrame_GetLasti(as_frame(frame));
#endif
}

}  // namespace

nb::object code_of(nb::handle frame) {
  return nb::steal(reinterpret_cast<PyObject*>(PyFrame_GetCode(as_frame(frame))));
}
nb::object caller_of(nb::handle frame) {
  return nb::steal(reinterpret_cast<PyObject*>(PyFrame_GetBack(as_frame(frame))));
}
nb::object globals_of(nb::handle frame) { return frame.attr("f_globals"); }

std::vector<nb::object> stack_of(nb::handle innermost) {
  std::vector<nb::object> frames;
  for (nb::object frame = nb::borrow(innermost); frame.is_valid(); frame = caller_of(frame)) frames.push_back(frame);
  return {frames.rbegin(), frames.rend()};
}

int line_of(nb::handle frame) { return PyFrame_GetLineNumber(as_frame(frame)); }

std::vector<nb::object> variable_names(nb::handle code) {
  std::vector<nb::object> names;
  auto* raw = reinterpret_cast<PyCodeObject*>(code.ptr());
  if ((raw->co_flags & CO_OPTIMIZED) == 0) return names;
#if PY_MINOR_VERSION == 10
  for (const nb::handle group : {raw->co_varnames, raw->co_cellvars, raw->co_freevars}) {
    for (const nb::handle name : group) names.push_back(nb::borrow(name));
  }
#else
  for (const nb::handle name : nb::handle(raw->co_localsplusnames)) names.push_back(nb::borrow(name));
#endif
  return names;
}

nb::object variable_of(nb::handle frame, [[maybe_unused]] std::size_t index, [[maybe_unused]] nb::handle name) {
#if PY_MINOR_VERSION >= 12
  nb::object value = nb::steal(PyFrame_GetVar(as_frame(frame), name.ptr()));
  if (!value.is_valid()) PyErr_Clear();
  return value;
#else
#if PY_MINOR_VERSION == 10
  PyObject* value = as_frame(frame)->f_localsplus[index];
#else
  const _PyInterpreterFrame* data = as_frame(frame)->f_frame;
  PyObject* value = data->stacktop == 0 ? nullptr : static_cast<PyObject* const*>(data->localsplus)[index];  // cleared
#endif
  return nb::borrow(value && PyCell_Check(value) ? PyCell_GET(value) : value);
#endif
}

std::vector<nb::object> lists_in_loops([[maybe_unused]] nb::handle frame) {
  std::vector<nb::object> lists;
#if PY_MINOR_VERSION >= 15
  // On the stack, a loop is its list and then its index. The two low bits of each say what it is.
  constexpr std::uintptr_t tag = 3, index = 3;
  const _PyInterpreterFrame* data = as_frame(frame)->f_frame;
  const _PyStackRef* each = data->localsplus + reinterpret_cast<PyCodeObject*>(code_of(frame).ptr())->co_nlocalsplus;
  for (; data->stackpointer && each + 1 < data->stackpointer; ++each) {
    auto* object = reinterpret_cast<PyObject*>(each->bits & ~tag);
    if ((each[1].bits & tag) == index && (each->bits & tag) != index && object && PyList_CheckExact(object))
      lists.push_back(nb::borrow(object));
  }
#endif
  return lists;
}

std::uint64_t stack_key() {
  constexpr int deepest = 16;
  constexpr std::uint64_t prime = 0x100000001b3;
  std::uint64_t key = 0;
  // Not our wrapper's own frame, whose place in its code shifts as Python specialises it.
  nb::object frame = current_frame().is_valid() ? caller_of(current_frame()) : nb::object();
  for (int depth = 0; depth < deepest && frame.is_valid(); ++depth, frame = caller_of(frame)) {
    // Not the code's address: a decorator may make a copy of its code for each call.
    const auto* code = reinterpret_cast<PyCodeObject*>(code_of(frame).ptr());
    key = ((key ^ (PyObject_Hash(code->co_filename) + std::uint64_t(code->co_firstlineno))) * prime ^
           instruction_of(frame)) *
          prime;
  }
  return key;
}

void trace_all_threads(Py_tracefunc function) {
#if PY_MINOR_VERSION >= 12
  PyEval_SetTraceAllThreads(function, nullptr);
#else
  for (PyThreadState* thread = PyInterpreterState_ThreadHead(PyInterpreterState_Get()); thread;
       thread = PyThreadState_Next(thread)) {
    if (_PyEval_SetTrace(thread, function, nullptr) < 0) PyErr_Clear();
  }
#endif
}

bool trace_new_threads(Py_tracefunc function) {
  if (!any_thread([](PyThreadState* thread) { return !thread->c_tracefunc; })) return false;
  if (!is_traced_by_another(function)) trace_all_threads(function);
  return true;
}

bool is_traced_by_another(Py_tracefunc ours) {
  return any_thread([&](PyThreadState* thread) { return thread->c_tracefunc && thread->c_tracefunc != ours; });
}

void profile_all_threads(Py_tracefunc function) {
#if PY_MINOR_VERSION >= 12
  PyEval_SetProfileAllThreads(function, nullptr);
#else
  any_thread([&](PyThreadState* thread) {
    if (_PyEval_SetProfile(thread, function, nullptr) < 0) PyErr_Clear();
    return false;
  });
#endif
}

bool is_profiled() {
  return any_thread([](PyThreadState* thread) { return thread->c_profilefunc != nullptr; });
}

long native_id_of(PyThreadState* thread) {
#if PY_MINOR_VERSION >= 11
  return static_cast<long>(thread->native_thread_id);
#else
  // The kernel's clock for a thread is made from its number.
  clockid_t clock = 0;
  return pthread_getcpuclockid(thread->thread_id, &clock) == 0 ? ~(clock >> 3) : 0;
#endif
}

}  // namespace tally::python
