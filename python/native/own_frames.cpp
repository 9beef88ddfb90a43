#include "own_frames.h"

#include <frameobject.h>

#include <cstdint>
#include <type_traits>
#if PY_MINOR_VERSION >= 11
#define Py_BUILD_CORE
#include <internal/pycore_frame.h>
#endif
#if PY_MINOR_VERSION >= 14
#include <internal/pycore_interpframe_structs.h>
#endif

namespace tally::python {
namespace {

#if PY_MINOR_VERSION == 10
using Frame = PyFrameObject;
const Frame* innermost(const PyThreadState* thread) { return thread->frame; }
const Frame* outer(const Frame* frame) { return frame->f_back; }
PyCodeObject* code_in(const Frame* frame) { return frame->f_code; }
int offset_in(const Frame* frame) { return frame->f_lasti * int{sizeof(_Py_CODEUNIT)}; }
const void* instruction_in(const Frame* frame) { return PyBytes_AS_STRING(frame->f_code->co_code) + offset_in(frame); }
PyObject* first_variable_in(const Frame* frame) { return frame->f_localsplus[0]; }
#else
using Frame = _PyInterpreterFrame;
const Frame* outer(const Frame* frame) { return frame->previous; }

// From 3.14, a reference on the stack has flags in its low bits.
template <class Reference>
PyObject* object_of(Reference reference) {
  if constexpr (std::is_pointer_v<Reference>) {
    return reinterpret_cast<PyObject*>(reference);
  } else {
    return reinterpret_cast<PyObject*>(reference.bits & ~std::uintptr_t{3});
  }
}
PyObject* first_variable_in(const Frame* frame) { return object_of(frame->localsplus[0]); }

#if PY_MINOR_VERSION <= 12
const Frame* innermost(const PyThreadState* thread) { return thread->cframe ? thread->cframe->current_frame : nullptr; }
PyObject* executable_in(const Frame* frame) { return object_of(frame->f_code); }
const void* instruction_in(const Frame* frame) { return frame->prev_instr; }
#else
const Frame* innermost(const PyThreadState* thread) { return thread->current_frame; }
PyObject* executable_in(const Frame* frame) { return object_of(frame->f_executable); }
const void* instruction_in(const Frame* frame) { return frame->instr_ptr; }
#endif

// Null for the frames that only mark a call from C.
PyCodeObject* code_in(const Frame* frame) {
  if (frame->owner > FRAME_OWNED_BY_FRAME_OBJECT) return nullptr;
  PyObject* code = executable_in(frame);
  return code && PyCode_Check(code) ? reinterpret_cast<PyCodeObject*>(code) : nullptr;
}
int offset_in(const Frame* frame) {
  return static_cast<int>(static_cast<const char*>(instruction_in(frame)) - code_in(frame)->co_code_adaptive);
}
#endif

}  // namespace

std::span<OwnFrame> own_frames(std::span<OwnFrame> room, const void* of_interest) {
  const PyThreadState* thread = PyGILState_GetThisThreadState();
  std::size_t count = 0;
  for (const Frame* frame = thread ? innermost(thread) : nullptr; frame && count < room.size(); frame = outer(frame)) {
    PyCodeObject* code = code_in(frame);
    if (!code) continue;
    room[count++] = {code, offset_in(frame), code == of_interest ? first_variable_in(frame) : nullptr};
  }
  return room.first(count);
}

std::uint64_t own_instruction() {
  const PyThreadState* thread = PyGILState_GetThisThreadState();
  const Frame* frame = thread ? innermost(thread) : nullptr;
  return frame ? reinterpret_cast<std::uintptr_t>(instruction_in(frame)) : 0;
}

}  // namespace tally::python
