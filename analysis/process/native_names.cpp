#include "tally/analysis/process/native_names.h"

#include <algorithm>
#include <cctype>

#include "tally/analysis/holder/source.h"
#include "tally/analysis/process/rust_names.h"

namespace tally::detail {
namespace {

bool starts_with_any(std::string_view text, std::initializer_list<std::string_view> starts) {
  return std::ranges::any_of(starts, [&](std::string_view start) { return text.starts_with(start); });
}

// Containers and allocators only pass a request on.
bool passes_requests_on(const std::string& function) {
  return starts_with_any(
      function, {"std::", "__gnu_cxx::", "operator new", "alloc::", "core::", "hashbrown::", "__rust", "__rdl_",
                 "c10::alloc_cpu", "c10::DefaultCPUAllocator", "c10::make_intrusive", "c10::intrusive_ptr"});
}

// The interpreter, and what calls a function for it. Its own frames say nothing that the script's line does not.
bool is_glue(const NativeFrame& frame) {
  return starts_with_any(frame.library, {"python", "libpython", "libffi", "_ctypes.", "_native."}) ||
         starts_with_any(frame.function, {"tally::detail::", "__libc_start", "_start"});
}

}  // namespace

std::string short_function_name(std::string_view symbol) {
  constexpr std::string_view anonymous = "(anonymous namespace)::";
  std::string name = with_rust_names(symbol.substr(0, symbol.find(" [clone"))), kept;
  for (std::size_t at = 0; (at = name.find(anonymous)) != name.npos;) name.erase(at, anonymous.size());
  int depth = 0;
  for (std::size_t at = 0; at < name.size(); ++at) {
    const char each = name[at];
    if (depth == 0 && kept.ends_with("operator")) {
      const std::size_t end = each == '('   ? at + 2
                              : each == ' ' ? name.find_first_of("(<", at)
                                            : name.find_first_not_of("<>=!+-*/%&|^~[]", at);
      kept += name.substr(at, end - at);
      at = std::clamp(end, at + 1, name.size()) - (end < name.size() && name[end] == ' ' ? 0 : 1);
    } else if (each == '<' || each == '(' || each == '[') {
      ++depth;
    } else if (each == '>' || each == ')' || each == ']') {
      depth = std::max(depth - 1, 0);
    } else if (depth == 0 && each == ' ') {
      // A result's type comes before the name, and qualifiers after the parameters.
      const bool is_qualifier = at > 0 && (name[at - 1] == ')' || starts_with_any(&name[at], {" &", " const"}));
      if (!is_qualifier) kept.clear();
      if (is_qualifier) at = std::min(name.find_first_of(": ", at + 1), name.size()) - 1;
    } else if (depth == 0 && std::isprint(static_cast<unsigned char>(each))) {
      kept += each;
    }
  }
  return kept.substr(0, kept.find('.'));  // "f.cold" and "f.constprop.0" are f
}

void NativeNames::learn(std::span<const Addresses> stacks, DebugInfo& debug_info) {
  std::vector<std::uintptr_t> unknown;
  for (const Addresses& stack : stacks) {
    std::ranges::copy_if(stack, std::back_inserter(unknown),
                         [&](std::uintptr_t each) { return each != 0 && !frames_.contains(each); });
  }
  for (auto& [address, frame] : debug_info.frames_at(unknown)) frames_[address] = std::move(frame);
}

std::string NativeNames::whole(const Addresses& stack) const {
  std::string lines;
  for (const std::uintptr_t address : stack) {
    if (address != 0)
      lines += with_rust_names(frames_.at(address).function) + " in " + frames_.at(address).library + "\n";
  }
  return lines;
}

std::vector<NativeFrame> NativeNames::shortened(const Addresses& stack, DebugInfo& debug_info) const {
  constexpr std::size_t most_frames = 6;
  std::vector<NativeFrame> shown;
  const auto add = [&](NativeFrame frame) {
    frame.function = short_function_name(frame.function);
    const bool repeats = !shown.empty() && shown.back().function == frame.function && !frame.function.empty();
    if (!passes_requests_on(frame.function) && !is_glue(frame) && !repeats && shown.size() < most_frames)
      shown.push_back(std::move(frame));
  };
  for (const std::uintptr_t address : stack) {
    if (address == 0 || shown.size() == most_frames) break;
    NativeFrame frame = frames_.at(address);
    if (frame.function == "_PyEval_EvalFrameDefault") break;
    if (is_glue(frame) || frame.library.starts_with("libc.so")) continue;
    // An inlined function has a bare name, so a container's is known by its file.
    const std::vector<CodePlace> places = debug_info.places_at(address - 1);
    for (const CodePlace& place : places) {
      if (has_any(place.file, {"/include/c++/", "/rustc/", "/include/tally/"})) continue;
      add({&place == &places.back() && !frame.function.empty() ? frame.function : place.function, frame.library,
           frame.offset, short_name({place.file, place.line})});
    }
    if (places.empty()) add(std::move(frame));
  }
  return shown;
}

}  // namespace tally::detail
