// The functions of the process's allocator, and a hook for each that tells a HeapCall.
#pragma once

namespace tally::detail {

// Neither is for two threads at once.
bool can_hook_allocator();
void hook_allocator(bool on);

// The ctypes module calls through libffi, and so through no slot. Call this first, with the file of its extension.
void hook_foreign_calls_of(const char* library);

}  // namespace tally::detail
