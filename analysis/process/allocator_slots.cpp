#include "tally/analysis/process/allocator_slots.h"

#include <dlfcn.h>
#include <link.h>
#include <malloc.h>

#include <cstdlib>
#include <cstring>

#include "tally/analysis/process/heap_hooks.h"
#include "tally/analysis/process/slots.h"

namespace tally::detail {
namespace allocator_hooks {
namespace {

// A size, an alignment or a tag. Each is passed in a register, so a function that takes fewer is none the wiser.
using Word = std::uintptr_t;

template <auto Hook>
constinit decltype(Hook) original = nullptr;

template <int Variant>
void* allocate(std::size_t bytes, Word second, Word third) {
  HeapCall call(Allocator::heap);
  return call.allocated(original<allocate<Variant>>(bytes, second, third), bytes);
}

template <int Variant>
void* allocate_aligned(std::size_t alignment, std::size_t bytes) {
  HeapCall call(Allocator::heap);
  return call.allocated(original<allocate_aligned<Variant>>(alignment, bytes), bytes);
}

int allocate_into(void** block, std::size_t alignment, std::size_t bytes) {
  HeapCall call(Allocator::heap);
  const int error = original<allocate_into>(block, alignment, bytes);
  if (error == 0) call.allocated(*block, bytes);
  return error;
}

void* allocate_zeros(std::size_t count, std::size_t size) {
  HeapCall call(Allocator::heap);
  return call.allocated(original<allocate_zeros>(count, size), count * size);
}

template <bool IsArray>
void* reallocate(void* block, std::size_t count, std::size_t size) {
  HeapCall call(Allocator::heap);
  call.frees(block);
  return call.allocated(original<reallocate<IsArray>>(block, count, size), IsArray ? count * size : count);
}

template <int Variant>
void release(void* block, Word second, Word third) {
  HeapCall call(Allocator::heap);
  call.frees(block);
  original<release<Variant>>(block, second, third);
}

// A file's pages can be dropped, and so are no leak.
template <int Variant>
void* map(void* address, std::size_t bytes, int protection, int flags, int file, off_t offset) {
  HeapCall call(Allocator::mapping);
  void* pages = original<map<Variant>>(address, bytes, protection, flags, file, offset);
  return pages != MAP_FAILED && (flags & MAP_ANONYMOUS) != 0 ? call.allocated(pages, bytes) : pages;
}

int unmap(void* pages, std::size_t bytes) {
  HeapCall call(Allocator::mapping);
  call.frees(pages, bytes);
  return original<unmap>(pages, bytes);
}

void* remap(void* pages, std::size_t old_bytes, std::size_t bytes, int flags, void* address) {
  HeapCall call(Allocator::mapping);
  call.frees(pages);
  void* moved = original<remap>(pages, old_bytes, bytes, flags, address);
  return moved != MAP_FAILED ? call.allocated(moved, bytes) : moved;
}

std::span<Redirection> redirections();

void call_foreign(void* signature, void* function, void* result, void** arguments) {
  for (const Redirection& each : redirections()) function = function == *each.original ? each.replacement : function;
  original<call_foreign>(signature, function, result, arguments);
}

template <auto Hook>
Redirection hook(const char* symbol) {
  return {symbol, reinterpret_cast<void*>(Hook), reinterpret_cast<void**>(&original<Hook>)};
}

std::span<Redirection> redirections() {
  static std::array all = {hook<allocate<0>>("malloc"),
                           hook<allocate<1>>("valloc"),
                           hook<allocate_aligned<0>>("aligned_alloc"),
                           hook<allocate_aligned<1>>("memalign"),
                           hook<allocate_into>("posix_memalign"),
                           hook<allocate_zeros>("calloc"),
                           hook<reallocate<false>>("realloc"),
                           hook<reallocate<true>>("reallocarray"),
                           hook<release<0>>("free"),
                           hook<release<1>>("free_sized"),
                           hook<map<0>>("mmap"),
                           hook<map<1>>("mmap64"),
                           hook<unmap>("munmap"),
                           hook<remap>("mremap"),
                           hook<allocate<2>>("_Znwm"),
                           hook<allocate<3>>("_Znam"),
                           hook<allocate<4>>("_ZnwmRKSt9nothrow_t"),
                           hook<allocate<5>>("_ZnamRKSt9nothrow_t"),
                           hook<allocate<6>>("_ZnwmSt11align_val_t"),
                           hook<allocate<7>>("_ZnamSt11align_val_t"),
                           hook<release<2>>("_ZdlPv"),
                           hook<release<3>>("_ZdaPv"),
                           hook<release<4>>("_ZdlPvm"),
                           hook<release<5>>("_ZdaPvm"),
                           hook<release<6>>("_ZdlPvSt11align_val_t"),
                           hook<release<7>>("_ZdaPvSt11align_val_t"),
                           hook<release<8>>("_ZdlPvmSt11align_val_t"),
                           hook<release<9>>("_ZdaPvmSt11align_val_t"),
                           hook<call_foreign>("ffi_call")};
  return all;
}

const link_map* library_of(const void* function) {
  Dl_info info;
  void* library = nullptr;
  return function && dladdr1(function, &info, &library, RTLD_DL_LINKMAP) ? static_cast<link_map*>(library) : nullptr;
}

// A library that is found stays loaded.
void* symbol_in(const char* library, const char* symbol) {
  void* handle = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
  void* found = handle ? dlsym(handle, symbol) : nullptr;
  dlerror();  // NOLINT(concurrency-mt-unsafe): each thread has its own, and ours is not for the program to find
  return found;
}

// Null if the allocator is a part of the program, which then calls it through no slot.
SwitchedSlots* find_allocator() {
  // A program that takes the address of malloc has a stub of that name, so the library is found by another.
  void* const known = dlsym(RTLD_DEFAULT, "malloc_usable_size");
  const link_map* library = library_of(known);
  if (!library || *library->l_name == '\0') return nullptr;
  for (Redirection& each : redirections()) {
    const std::string_view name = each.symbol;
    void* function = symbol_in(library->l_name, each.symbol);
    // The C++ runtime's delete calls free, which is heard. Its new is hooked only to learn the caller.
    if (name.starts_with("_Z") && library_of(function) != library)
      function = name.starts_with("_Zn") ? symbol_in("libstdc++.so.6", each.symbol) : nullptr;
    if (function) *each.original = function;
  }
  auto* slots = new SwitchedSlots(redirections());
  // These two allocate under locks that a hook would need.
  slots->spared = {reinterpret_cast<Word>(&_Unwind_Backtrace)};
  if (library != library_of(symbol_in("libc.so.6", "strerror"))) slots->spared.push_back(reinterpret_cast<Word>(known));
  return slots;
}

SwitchedSlots* slots() {
  static SwitchedSlots* const found = find_allocator();
  return found;
}

}  // namespace
}  // namespace allocator_hooks

bool can_hook_allocator() { return allocator_hooks::slots() != nullptr; }

void hook_allocator(bool on) {
  static bool is_on = false;
  if (on || is_on) allocator_hooks::slots()->turn(on);
  is_on = on;
}

void hook_foreign_calls_of(const char* library) {
  *allocator_hooks::redirections().back().original = allocator_hooks::symbol_in(library, "ffi_call");
}

}  // namespace tally::detail
