// The calling thread's native stack, from the compiler's own unwinder. libunwind is faster, but it opens a pipe in the
// user's process, and has its own copy of the functions that exceptions run on.
#pragma once

#include <unwind.h>

#include <array>
#include <cstdint>

namespace tally::detail {

// Return addresses, innermost first, and then zeros. Unoptimised containers and hooks put a dozen frames between the
// user's line and the allocation or the Ref.
using Addresses = std::array<std::uintptr_t, 48>;

// Calls `visit` with each return address and the word in which a call would keep it, until that returns false.
template <class Visit>
void for_each_return(Visit visit) {
  _Unwind_Backtrace(
      [](_Unwind_Context* context, void* call) {
        // NOLINTNEXTLINE(performance-no-int-to-ptr)
        const auto* place = reinterpret_cast<const std::uintptr_t*>(_Unwind_GetCFA(context)) - 1;
        const std::uintptr_t address = _Unwind_GetIP(context);
        return address == 0 || (*static_cast<Visit*>(call))(address, place) ? _URC_NO_REASON : _URC_END_OF_STACK;
      },
      &visit);
}

// From the frame that returns to `innermost`, outwards.
inline Addresses stack_from(std::uintptr_t innermost) {
  Addresses stack = {innermost};
  std::size_t depth = 0;
  for_each_return([&](std::uintptr_t address, const std::uintptr_t* /*place*/) {
    if (depth > 0 || address == innermost) stack[depth++] = address;
    return depth < stack.size();
  });
  return stack;
}

}  // namespace tally::detail
