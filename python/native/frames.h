// Reading Python's frames on every version. `f_locals` is never used: before 3.13 it leaves a copy of the variables
// behind, which keeps deleted tensors alive.
#pragma once

#include <vector>

#include "host.h"

namespace tally::python {

nb::object code_of(nb::handle frame);
nb::object caller_of(nb::handle frame);  // invalid for the outermost
nb::object globals_of(nb::handle frame);
std::vector<nb::object> stack_of(nb::handle innermost);  // outermost first
inline nb::object current_frame() { return nb::borrow(reinterpret_cast<PyObject*>(PyEval_GetFrame())); }
int line_of(nb::handle frame);

// A function's variables, its closure's among them. Empty for a module's or a class's code.
std::vector<nb::object> variable_names(nb::handle code);
// Invalid if it is unbound. `index` is its place among those names.
nb::object variable_of(nb::handle frame, std::size_t index, nb::handle name);

// The lists that its running `for` loops hold with no iterator, as they do from Python 3.15.
std::vector<nb::object> lists_in_loops(nb::handle frame);

// Equal for equal call stacks.
std::uint64_t stack_key();

// Sets or clears a trace function in every thread.
void trace_all_threads(Py_tracefunc function);
// Sets it in threads that have begun since, and returns whether there were any.
bool trace_new_threads(Py_tracefunc function);
// Whether a debugger or a coverage tool is tracing, which ours must not replace.
bool is_traced_by_another(Py_tracefunc ours);
void profile_all_threads(Py_tracefunc function);
bool is_profiled();

// The kernel's number for it, or 0.
long native_id_of(PyThreadState* thread);

}  // namespace tally::python
