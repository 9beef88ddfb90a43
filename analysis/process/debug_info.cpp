// This uses libdw because libbacktrace, as GCC 12 has it, loses lines wherever two files share an inline function.
#include "tally/analysis/process/debug_info.h"

#include <cxxabi.h>
#include <dwarf.h>
#include <elfutils/libdwfl.h>
#include <fcntl.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <optional>
#include <utility>

#include "tally/analysis/process/libraries.h"

namespace tally::detail {

// Entries of the debug information, by the addresses of their code.
class CodeIndex {
 public:
  // Each file that uses an inline function describes it. The linker keeps the first copy, and so does this.
  void add(Dwarf_Die entry) {
    Dwarf_Addr base = 0, low = 0, high = 0;
    for (std::ptrdiff_t next = 0; (next = dwarf_ranges(&entry, next, &base, &low, &high)) > 0;) {
      if (low != 0 && low < high) ranges_.try_emplace(low, high, entry);  // discarded code lies at 0
    }
  }

  std::optional<Dwarf_Die> find(Dwarf_Addr address) const {
    auto range = ranges_.upper_bound(address);
    if (range == ranges_.begin() || address >= (--range)->second.first) return std::nullopt;
    return range->second.second;
  }

 private:
  std::map<Dwarf_Addr, std::pair<Dwarf_Addr, Dwarf_Die>> ranges_;
};

namespace {

template <class Visit>
void for_each_child(Dwarf_Die parent, const Visit& visit) {
  Dwarf_Die child;
  for (int end = dwarf_child(&parent, &child); end == 0; end = dwarf_siblingof(&child, &child)) visit(child);
}

// At any depth, since a lambda is described inside the function that defines it.
void add_functions(Dwarf_Die parent, CodeIndex& functions) {
  for_each_child(parent, [&](Dwarf_Die child) {
    if (dwarf_tag(&child) == DW_TAG_subprogram) functions.add(child);
    add_functions(child, functions);
  });
}

// Outermost first.
void add_inlined_calls(Dwarf_Die parent, Dwarf_Addr address, std::vector<Dwarf_Die>& calls) {
  for_each_child(parent, [&](Dwarf_Die child) {
    const bool call = dwarf_tag(&child) == DW_TAG_inlined_subroutine;
    if (call ? dwarf_haspc(&child, address) != 1 : dwarf_tag(&child) != DW_TAG_lexical_block) return;
    if (call) calls.push_back(child);
    add_inlined_calls(child, address, calls);
  });
}

const char* text_of(Dwarf_Die entry, unsigned name) {
  Dwarf_Attribute attribute;
  return dwarf_formstring(dwarf_attr_integrate(&entry, name, &attribute));
}

Dwarf_Word number_of(Dwarf_Die entry, unsigned name) {
  Dwarf_Attribute attribute;
  Dwarf_Word number = 0;
  dwarf_formudata(dwarf_attr(&entry, name, &attribute), &number);
  return number;
}

std::string demangled(const char* name) {
  if (!name || !std::string_view(name).starts_with("_Z")) return name ? name : "";  // "f" would be read as float
  const std::string symbol(name, std::min(std::strlen(name), std::string_view(name).find(".llvm.")));  // no part of it
  const std::unique_ptr<char, void (*)(void*)> plain(abi::__cxa_demangle(symbol.c_str(), nullptr, nullptr, nullptr),
                                                     std::free);
  return plain ? plain.get() : name;
}

std::string name_of(Dwarf_Die function) {
  for (const unsigned attribute : {DW_AT_linkage_name, DW_AT_MIPS_linkage_name, DW_AT_name}) {
    if (const char* name = text_of(function, attribute)) return demangled(name);
  }
  return "";
}

std::string path_in(Dwarf_Die unit, const char* file) {
  const char* folder = text_of(unit, DW_AT_comp_dir);
  return file ? (std::filesystem::path(folder ? folder : "") / file).string() : "";
}

// libdw's search for a separate debug file asks a server if it finds none, so it is used only for one that is there.
int find_debug_file(Dwfl_Module* module, void** data, const char* name, Dwarf_Addr base, const char* path,
                    const char* link, GElf_Word checksum, char** found) {
  std::error_code error;
  const std::filesystem::path folder = std::filesystem::canonical(name, error).parent_path();
  const bool is_there = link && (exists(folder / link, error) || exists(folder / ".debug" / link, error));
  const auto find = is_there ? dwfl_standard_find_debuginfo : dwfl_build_id_find_debuginfo;
  return find(module, data, name, base, path, link, checksum, found);
}

// A library may have been rebuilt since it was loaded at `start`. Linkers put the build ID in the first page.
bool differs_from_loaded(Dwfl_Module* module, const char* start) {
  const unsigned char* id = nullptr;
  GElf_Addr address = 0;
  const int size = dwfl_module_build_id(module, &id, &address);
  const std::uintptr_t offset = address - reinterpret_cast<std::uintptr_t>(start);
  return size > 0 && offset < 4096 && size <= 4096 - static_cast<int>(offset) &&
         std::memcmp(start + offset, id, size) != 0;
}

struct Loaded {
  std::string path = {};  // empty for the program
  std::uintptr_t base = 0, start = 0;
  std::uint64_t unloaded = 0;  // libraries, since the process began
};

// `start` is 0 if no file has that address. dladdr would search the file's symbols too, which is slow.
Loaded loaded_at(std::uintptr_t address) {
  Loaded found;
  for_each_library([&](const dl_phdr_info& library) {
    const std::span segments(library.dlpi_phdr, library.dlpi_phnum);
    if (!contains(library, address)) return true;
    found = {library.dlpi_name, library.dlpi_addr,
             library.dlpi_addr + std::ranges::find(segments, PT_LOAD, &Elf64_Phdr::p_type)->p_vaddr, library.dlpi_subs};
    return false;
  });
  return found;
}

}  // namespace

class DebugInfo::Binary {
 public:
  explicit Binary(const Loaded& loaded) : base_(loaded.base) {
    static const Dwfl_Callbacks callbacks = {nullptr, find_debug_file, nullptr, nullptr};
    session_.reset(dwfl_begin(&callbacks));
    if (!session_) return;
    // The program has no name there, and this one opens it even after it has been rebuilt.
    const char* path = loaded.path.empty() ? "/proc/self/exe" : loaded.path.c_str();
    std::error_code error;
    name_ = (loaded.path.empty() ? std::filesystem::read_symlink(path, error) : path).filename();
    const int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0) return;
    module_ = dwfl_report_elf(session_.get(), path, path, file, base_, true);
    dwfl_report_end(session_.get(), nullptr, nullptr);
    if (!module_) close(file);  // or else it is libdw's
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    if (module_ && differs_from_loaded(module_, reinterpret_cast<const char*>(loaded.start))) module_ = nullptr;
  }

  // libdw's own search reads every symbol for each address, and PyTorch has a million.
  void name_all(std::map<std::uintptr_t, NativeFrame>& frames) {
    for (auto& [address, frame] : frames) frame = {.library = name_, .offset = address - 1 - base_};
    const int count = module_ ? dwfl_module_getsymtab(module_) : 0;
    for (int index = 1; index < count; ++index) {
      GElf_Sym symbol;
      GElf_Addr start = 0;
      const char* name = dwfl_module_getsym_info(module_, index, &symbol, &start, nullptr, nullptr, nullptr);
      if (!name || GELF_ST_TYPE(symbol.st_info) != STT_FUNC) continue;
      for (auto at = frames.upper_bound(start); at != frames.end() && at->first <= start + symbol.st_size; ++at) {
        if (at->second.function.empty()) at->second.function = demangled(name);
      }
    }
  }

  std::vector<CodePlace> places_at(std::uintptr_t loaded_address) {
    if (!std::exchange(has_units_, true) && module_) find_units();
    const Dwarf_Addr address = loaded_address - bias_;
    std::optional<Dwarf_Die> unit = units_.find(address);
    Dwarf_Line* row = unit ? dwarf_getsrc_die(&*unit, address) : nullptr;
    Dwarf_Files* files = nullptr;
    if (!unit || !row || dwarf_getsrcfiles(&*unit, &files, nullptr) != 0) return {};

    const auto [functions, is_new] = functions_.try_emplace(dwarf_dieoffset(&*unit));
    if (is_new) add_functions(*unit, functions->second);
    const std::optional<Dwarf_Die> function = functions->second.find(address);
    std::vector<Dwarf_Die> calls;
    if (function) add_inlined_calls(*function, address, calls);

    std::vector<CodePlace> places = {{path_in(*unit, dwarf_linesrc(row, nullptr, nullptr)), "", 0}};
    dwarf_lineno(row, &places.back().line);
    for (auto call = calls.rbegin(); call != calls.rend(); ++call) {
      places.back().function = name_of(*call);
      const char* file = dwarf_filesrc(files, number_of(*call, DW_AT_call_file), nullptr, nullptr);
      places.push_back({path_in(*unit, file), "", static_cast<int>(number_of(*call, DW_AT_call_line))});
    }
    // Clang's line tables (-g1) name only the functions that inlining touched.
    places.back().function = function ? name_of(*function) : demangled(dwfl_module_addrname(module_, loaded_address));
    return places;
  }

 private:
  void find_units() {
    Dwarf* dwarf = dwfl_module_getdwarf(module_, &bias_);
    Dwarf_Die unit;
    std::uint8_t type = 0;
    for (Dwarf_CU* at = nullptr; dwarf_get_units(dwarf, at, &at, nullptr, &type, &unit, nullptr) == 0;) {
      if (type == DW_UT_compile) units_.add(unit);  // a split unit has no inlined calls, so its lines would mislead
    }
  }

  std::uintptr_t base_;
  std::string name_;
  bool has_units_ = false;
  std::unique_ptr<Dwfl, void (*)(Dwfl*)> session_ = {nullptr, dwfl_end};
  Dwfl_Module* module_ = nullptr;
  Dwarf_Addr bias_ = 0;
  CodeIndex units_;
  std::map<Dwarf_Off, CodeIndex> functions_;  // by unit
};

DebugInfo::DebugInfo() = default;
DebugInfo::~DebugInfo() = default;

DebugInfo::Binary* DebugInfo::binary_at(std::uintptr_t address) {
  const Loaded loaded = loaded_at(address);
  if (loaded.start == 0) return nullptr;
  // Another library may have taken the same addresses.
  if (std::exchange(unloaded_, loaded.unloaded) != loaded.unloaded) binaries_.clear();
  std::unique_ptr<Binary>& binary = binaries_[loaded.start];
  if (!binary) binary = std::make_unique<Binary>(loaded);
  return binary.get();
}

std::vector<CodePlace> DebugInfo::places_at(std::uintptr_t address) {
  Binary* binary = binary_at(address);
  return binary ? binary->places_at(address) : std::vector<CodePlace>();
}

std::map<std::uintptr_t, NativeFrame> DebugInfo::frames_at(std::span<const std::uintptr_t> returns) {
  std::map<std::uintptr_t, NativeFrame> all;
  std::map<std::uintptr_t, std::map<std::uintptr_t, NativeFrame>> by_file;
  for (const std::uintptr_t address : returns) all[address].library = "generated code";
  for (const auto& entry : all) by_file[loaded_at(entry.first).start].insert(entry);
  for (auto& [start, frames] : by_file) {
    if (Binary* binary = binary_at(start)) binary->name_all(frames);
    for (auto& [address, frame] : frames) all[address] = std::move(frame);
  }
  return all;
}

}  // namespace tally::detail
