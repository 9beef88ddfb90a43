#include "tally/analysis/process/slots.h"

#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <map>
#include <utility>
#include <vector>

#include "tally/analysis/process/libraries.h"

namespace tally::detail {
namespace {

// The relocations that put a function's address in a slot.
#if defined(__x86_64__)
constexpr std::uint32_t call_slot = R_X86_64_JUMP_SLOT, address_slot = R_X86_64_GLOB_DAT, variable = R_X86_64_64;
#elif defined(__aarch64__)
constexpr std::uint32_t call_slot = R_AARCH64_JUMP_SLOT, address_slot = R_AARCH64_GLOB_DAT, variable = R_AARCH64_ABS64;
#else
constexpr std::uint32_t call_slot = UINT32_MAX, address_slot = UINT32_MAX, variable = UINT32_MAX;
#endif

template <class T>
T* at_address(std::uintptr_t address) {
  return reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr)
}

std::uintptr_t page_size() { return static_cast<std::uintptr_t>(sysconf(_SC_PAGESIZE)); }

std::vector<Slot> find_slots(const dl_phdr_info& library, std::span<Redirection> redirections, bool with_variables) {
  std::vector<Slot> found;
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
  const bool has_variables = with_variables && !dynamic.contains(DT_TEXTREL);  // or they may lie in its code
  const auto* symbols = at_address<const Elf64_Sym>(table(DT_SYMTAB));
  const char* names = at_address<const char>(table(DT_STRTAB));
  for (const auto& list :
       {relocations(DT_JMPREL, DT_PLTRELSZ), relocations(DT_RELA, DT_RELASZ).subspan(dynamic[DT_RELACOUNT])}) {
    for (const Elf64_Rela& each : list) {
      // C libraries keep malloc and free in variables, so that a user can replace them.
      const std::uint32_t type = ELF64_R_TYPE(each.r_info);
      const bool is_variable = type == variable && each.r_offset % sizeof(void*) == 0 && has_variables;
      if (type != call_slot && type != address_slot && !is_variable) continue;
      const char* name = names + symbols[ELF64_R_SYM(each.r_info)].st_name;
      const std::uintptr_t address = base + each.r_offset;
      for (Redirection& redirection : redirections) {
        if (name[0] == redirection.symbol[0] && std::strcmp(name, redirection.symbol) == 0)
          found.push_back({address, address >= protected_from && address < protected_to, &redirection});
      }
    }
  }
  return found;
}

std::atomic_ref<void*> word_of(const Slot& slot) { return std::atomic_ref(*at_address<void*>(slot.address)); }

void write(const Slot& slot, void* old, void* function) {
  void* page = at_address<void>(slot.address / page_size() * page_size());
  if (slot.is_protected && mprotect(page, page_size(), PROT_READ | PROT_WRITE) != 0) return;
  word_of(slot).compare_exchange_strong(old, function);
  if (slot.is_protected) mprotect(page, page_size(), PROT_READ);
}

}  // namespace

void Slots::redirect() {
  std::vector<std::pair<std::string, Slot>> found;
  bool is_first = true;
  for_each_library([&](const dl_phdr_info& library) {
    if (std::exchange(is_first, false) && std::exchange(loads_, library.dlpi_adds) == library.dlpi_adds) return false;
    if (!libraries_.insert(library.dlpi_name).second) return true;
    for (const Slot& slot : find_slots(library, redirections_, false)) found.emplace_back(library.dlpi_name, slot);
    return true;
  });
  for (const auto& [name, slot] : found) {
    // This also waits for a thread that is still loading the library, and would write to the slot after us.
    void* library = dlopen(name.empty() ? nullptr : name.c_str(), RTLD_LAZY | RTLD_NOLOAD);
    Redirection& redirection = *slot.redirection;
    void* original = library ? dlsym(library, redirection.symbol) : nullptr;
    if (!*redirection.original) *redirection.original = original;
    if (original && original == *redirection.original) write(slot, word_of(slot).load(), redirection.replacement);
  }
}

void SwitchedSlots::find_libraries() {
  bool is_first = true;
  const auto before = std::exchange(loads_and_unloads_, {});
  auto now = before;
  for_each_library([&](const dl_phdr_info& library) {
    now = {library.dlpi_adds, library.dlpi_subs};
    if (std::exchange(is_first, false) && now.second != before.second) libraries_.clear();
    if (libraries_.contains(library.dlpi_phdr)) return true;
    const bool is_spared = std::ranges::any_of(spared, [&](std::uintptr_t each) { return contains(library, each); });
    libraries_[library.dlpi_phdr] = is_spared ? std::vector<Slot>() : find_slots(library, redirections_, true);
    return true;
  });
  // A thread that is loading a library still writes to its pages. This waits for it.
  Dl_info ignored;
  dladdr(this, &ignored);
  loads_and_unloads_ = now;
}

void SwitchedSlots::turn(bool on) {
  constexpr int attempts = 4;  // while another thread loads one library after another
  for (int attempt = 0; attempt < attempts; ++attempt) {
    bool is_current = false;
    for_each_library([&](const dl_phdr_info& first) {
      is_current = loads_and_unloads_ == std::pair(first.dlpi_adds, first.dlpi_subs);
      if (!is_current) return false;
      for (const auto& [headers, slots] : libraries_) {
        for (const Slot& slot : slots) {
          void *original = *slot.redirection->original, *replacement = slot.redirection->replacement;
          if (original && word_of(slot).load() == (on ? original : replacement))
            write(slot, on ? original : replacement, on ? replacement : original);
        }
      }
      return false;
    });
    if (is_current) return;
    find_libraries();
  }
}

}  // namespace tally::detail
