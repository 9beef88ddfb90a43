// The calling thread's Python frames, read without the GIL. They hold still while their thread is in native code, and
// they keep their code alive. Nothing here changes a reference count.
#pragma once

#include <Python.h>

#include <cstdint>
#include <span>

namespace tally::python {

struct OwnFrame {
  PyCodeObject* code;
  int offset;                // of its instruction, in bytes
  PyObject* first_variable;  // only for code that is `of_interest`
};

// Fills `room`, innermost first, and returns the part that it used.
std::span<OwnFrame> own_frames(std::span<OwnFrame> room, const void* of_interest);

// Differs from one instruction to another. 0 on a thread that has no frames.
std::uint64_t own_instruction();

}  // namespace tally::python
