#include "tally/analysis/collect/stacks.h"

#include <dlfcn.h>

#include <algorithm>
#include <cctype>
#include <fstream>
#include <map>
#include <mutex>
#include <string_view>

#include "tally/analysis/process/native_names.h"
#include "tally/engine/core/unrecorded.h"

namespace tally::detail {
namespace {

struct Frame : CodePlace {
  bool library = false;
};

struct UserCode {
  std::vector<SourceLine> lines;
  bool unreadable = false;  // the innermost of it has no debug information
};

struct StackTable {
  std::mutex lock;
  std::map<StackId, UserCode> resolved;
  DebugInfo debug_info;
  NativeNames names;
};

StackTable& stack_table() {
  static auto& table = *new StackTable;
  return table;
}

// By path and never by function name: a user's lambda has a name full of std::, and the reverse.
bool is_library_source(const std::string& file) {
  return file.starts_with("/usr/include/") ||
         has_any("/" + file, {"/include/tally/", "/include/c++/", "/lib/gcc/", "/lib/clang/", "/catch2/"});
}

bool is_library_code(std::uintptr_t address) {
  Dl_info own = {}, other = {};
  dladdr(reinterpret_cast<void*>(&stack_table), &own);
  if (!dladdr(reinterpret_cast<void*>(address), &other)) return false;  // NOLINT(performance-no-int-to-ptr)
  return other.dli_fbase == own.dli_fbase ||
         has_any(other.dli_fname, {"/libstdc++.", "/libc++.", "/libc.so", "/libpthread.", "/libasan.", "/libtsan."});
}

// Innermost first, with a frame for each inlined call.
std::vector<Frame> frames_of(const Addresses& addresses, DebugInfo& debug_info) {
  std::vector<Frame> frames;
  for (const std::uintptr_t address : addresses) {
    if (address == 0) break;
    const bool library = is_library_code(address);
    const std::vector<CodePlace> places = library ? std::vector<CodePlace>() : debug_info.places_at(address - 1);
    if (places.empty()) frames.push_back({{}, library});
    for (const CodePlace& place : places) frames.push_back({place, is_library_source(place.file)});
  }
  return frames;
}

// A struct's copy or assignment has a line of the user's, its declaration, but the store is its caller's doing.
bool only_copies(const Frame& frame, const Frame* caller) {
  const std::string_view name = frame.function;
  if (name.ends_with("operator=") || has_any(name, {"operator=("})) return true;
  if (name.ends_with("(tally::nn::Visitor&)")) return true;  // so does a module's `visit`, in clone() or to()
  // A::A(A const&) or A::A(A&&)
  const std::size_t open = name.rfind('('), scope = name.rfind("::", open);
  if (open != name.npos && scope != name.npos && name.ends_with("&)")) {
    const std::string own(name.substr(scope + 2, open - scope - 2));
    if (name.substr(0, scope).ends_with(own) && has_any(name, {own + " const&)", own + "&&)"})) return true;
  }
  // Inlined, a constructor has a bare name, and is known by the library function that calls it.
  if (!caller || !caller->library) return false;
  std::string_view by = caller->function;
  by = by.substr(0, by.find('<'));
  return has_any(by, {"onstruct", "_M_create", "_M_init_functor", "_Function_base", "pair", "_Head_base", "make"}) ||
         (has_any(by, {"CallableHook"}) && !has_any(caller->function, {"::call("}));
}

std::string source_text(const std::string& file, int line) {
  std::ifstream in(file);
  std::string text;
  for (int i = 0; i < line; ++i) {
    if (!std::getline(in, text)) return "";
  }
  std::erase_if(text, [](unsigned char c) { return c != '\t' && std::iscntrl(c); });  // it is printed to a terminal
  const std::size_t first = text.find_first_not_of(" \t");
  return first == text.npos ? "" : text.substr(first, text.find_last_not_of(" \t") + 1 - first);
}

UserCode user_code_in(const std::vector<Frame>& frames) {
  std::vector<SourceLine> lines;
  for (std::size_t i = 0; i < frames.size() && lines.size() < 3; ++i) {
    const Frame& frame = frames[i];
    if (frame.library) continue;
    if (frame.file.empty()) return {lines, lines.empty()};  // a caller's line would mislead
    if (frame.line == 0 || (lines.empty() && only_copies(frame, i + 1 < frames.size() ? &frames[i + 1] : nullptr)))
      continue;
    if (!lines.empty() && lines.back().line == frame.line && lines.back().file == frame.file) continue;
    lines.push_back({frame.file, frame.line, source_text(frame.file, frame.line)});
  }
  return {lines};
}

// The caller holds the table's lock.
void resolve(StackTable& table, std::span<const StackId> stacks) {
  // The lines and the debug information stay, and a check that is still running must not take them for a leak.
  const Unrecorded own;
  for (const StackId stack : stacks) {
    const auto [entry, added] = table.resolved.try_emplace(stack);
    if (added && stack != 0) entry->second = user_code_in(frames_of(addresses_of(stack), table.debug_info));
  }
}

}  // namespace

const std::vector<SourceLine>& user_lines(StackId stack) {
  StackTable& table = stack_table();
  const std::lock_guard guard(table.lock);
  resolve(table, {&stack, 1});
  return table.resolved.at(stack).lines;
}

SourceTable sources_of(std::span<const StackId> stacks) {
  StackTable& table = stack_table();
  const std::lock_guard guard(table.lock);
  resolve(table, stacks);
  SourceTable sources;
  for (const StackId stack : stacks) {
    const UserCode& code = table.resolved.at(stack);
    sources.add(stack, code.lines);
    if (code.unreadable) sources.mark_unreadable(stack);
  }
  return sources;
}

std::vector<NamedStack> names_of(std::span<const Addresses> stacks) {
  StackTable& table = stack_table();
  const std::lock_guard guard(table.lock);
  table.names.learn(stacks, table.debug_info);
  std::vector<NamedStack> named;
  for (const Addresses& stack : stacks) {
    std::vector<Frame> frames = frames_of(stack, table.debug_info);
    for (Frame& frame : frames) frame.library |= frame.file.empty();
    named.push_back(
        {user_code_in(frames).lines, table.names.shortened(stack, table.debug_info), table.names.whole(stack)});
  }
  return named;
}

}  // namespace tally::detail
