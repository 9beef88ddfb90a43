// The program and the shared libraries that are loaded.
#pragma once

#include <link.h>

#include <algorithm>
#include <cstdint>
#include <new>
#include <span>

namespace tally::detail {

// The loader's list holds still meanwhile. `visit` returns whether to go on.
template <class Visit>
void for_each_library(Visit visit) {
  bool has_failed = false;
  auto guarded = [&](const dl_phdr_info& library) noexcept {
    try {
      return visit(library);
    } catch (const std::bad_alloc&) {  // it must not pass through the loader, which holds a lock
      return !(has_failed = true);
    }
  };
  const auto each = [](dl_phdr_info* library, std::size_t, void* call) {
    return (*static_cast<decltype(guarded)*>(call))(*library) ? 0 : 1;
  };
  dl_iterate_phdr(each, &guarded);
  if (has_failed) throw std::bad_alloc();
}

inline bool contains(const dl_phdr_info& library, std::uintptr_t address) {
  return std::ranges::any_of(std::span(library.dlpi_phdr, library.dlpi_phnum), [&](const auto& segment) {
    return segment.p_type == PT_LOAD && address - library.dlpi_addr - segment.p_vaddr < segment.p_memsz;
  });
}

}  // namespace tally::detail
