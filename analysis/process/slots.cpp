#include "tally/analysis/process/slots.h"

#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstring>
#include <map>
#include <utility>
#include <vector>

namespace tally::detail {
namespace {

// The relocations that put a function's address in a slot.
#if defined(__x86_64__)
constexpr std::uint32_t call_slot = R_X86_64_JUMP_SLOT, address_slot = R_X86_64_GLOB_DAT;
#elif defined(__aarch64__)
constexpr std::uint32_t call_slot = R_AARCH64_JUMP_SLOT, address_slot = R_AARCH64_GLOB_DAT;
#else
constexpr std::uint32_t call_slot = UINT32_MAX, address_slot = UINT32_MAX;
#endif

template <class T>
T* at_address(std::uintptr_t address) {
  return reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr)
}

std::uintptr_t page_size() { return static_cast<std::uintptr_t>(sysconf(_SC_PAGESIZE)); }

struct Slot {
  std::string library;
  std::uintptr_t address;
  bool is_protected;
  Redirection* redirection;
};

void find_slots(const dl_phdr_info& library, std::span<Redirection> redirections, std::vector<Slot>& found) {
  const std::uintptr_t base = library.dlpi_addr;
  std::map<Elf64_Sxword, std::uintptr_t> dynamic;
  std::uintptr_t protected_from = 0, protected_to = 0;
  for (const auto& segment : std::span(library.dlpi_phdr, library.dlpi_phnum)) {
    if (segment.p_type == PT_GNU_RELRO) {
      protected_from = base + segment.p_vaddr;
      protected_to = (protected_from + segment.p_memsz) / page_size() * page_size();
    }
    if (segment.p_type != PT_DYNAMIC) continue;
    for (const auto* entry = at_address<const Elf64_Dyn>(base + segment.p_vaddr); entry->d_tag != DT_NULL; ++entry)
      dynamic[entry->d_tag] = entry->d_un.d_val;
  }
  // glibc has made these addresses absolute, unless the table is read-only.
  const auto table = [&](Elf64_Sxword tag) { return dynamic[tag] < base ? base + dynamic[tag] : dynamic[tag]; };
  const auto relocations = [&](Elf64_Sxword start, Elf64_Sxword size) {
    return std::span(at_address<const Elf64_Rela>(table(start)), dynamic[size] / sizeof(Elf64_Rela));
  };
  const auto* symbols = at_address<const Elf64_Sym>(table(DT_SYMTAB));
  const char* names = at_address<const char>(table(DT_STRTAB));
  for (const auto& list :
       {relocations(DT_JMPREL, DT_PLTRELSZ), relocations(DT_RELA, DT_RELASZ).subspan(dynamic[DT_RELACOUNT])}) {
    for (const Elf64_Rela& each : list) {
      if (ELF64_R_TYPE(each.r_info) != call_slot && ELF64_R_TYPE(each.r_info) != address_slot) continue;
      const char* name = names + symbols[ELF64_R_SYM(each.r_info)].st_name;
      const std::uintptr_t address = base + each.r_offset;
      for (Redirection& redirection : redirections) {
        if (std::strcmp(name, redirection.symbol) == 0)
          found.push_back(
              {library.dlpi_name, address, address >= protected_from && address < protected_to, &redirection});
      }
    }
  }
}

void rewrite(const Slot& slot) {
  // This also waits for a thread that is still loading the library, and would write to the slot after us.
  void* library = dlopen(slot.library.empty() ? nullptr : slot.library.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  Redirection& redirection = *slot.redirection;
  void* original = library ? dlsym(library, redirection.symbol) : nullptr;
  if (!*redirection.original) *redirection.original = original;
  if (!original || original != *redirection.original) return;
  void* page = at_address<void>(slot.address / page_size() * page_size());
  if (slot.is_protected && mprotect(page, page_size(), PROT_READ | PROT_WRITE) != 0) return;
  std::atomic_ref(*at_address<void*>(slot.address)).store(redirection.replacement);
  if (slot.is_protected) mprotect(page, page_size(), PROT_READ);
}

}  // namespace

void Slots::redirect() {
  std::vector<Slot> found;
  bool is_first = true, has_failed = false;
  auto visit = [&](const dl_phdr_info& library) noexcept {
    if (std::exchange(is_first, false) && std::exchange(loads_, library.dlpi_adds) == library.dlpi_adds) return false;
    try {
      if (libraries_.insert(library.dlpi_name).second) find_slots(library, redirections_, found);
    } catch (const std::bad_alloc&) {  // it must not pass through the loader, which holds a lock
      has_failed = true;
    }
    return !has_failed;
  };
  const auto each = [](dl_phdr_info* library, std::size_t, void* call) {
    return (*static_cast<decltype(visit)*>(call))(*library) ? 0 : 1;
  };
  dl_iterate_phdr(each, &visit);
  if (has_failed) throw std::bad_alloc();
  for (const Slot& slot : found) rewrite(slot);
}

}  // namespace tally::detail
