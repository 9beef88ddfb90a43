#include "sites.h"

namespace tally::python {
namespace {

// A script that generates code, or makes models, in every step must not make these tables grow for ever.
constexpr std::size_t most_entries = 1 << 15;

using detail::mixed;

std::uint64_t key_of(const void* object) { return reinterpret_cast<std::uintptr_t>(object); }

}  // namespace

Sites::TextId Sites::number_of(std::u32string_view text) {
  if (const auto known = text_ids_.find(text); known != text_ids_.end()) return known->second;
  const auto id = static_cast<TextId>(texts_.size());
  texts_.emplace_back();  // first, in case there is no room
  texts_.back() = text_ids_.emplace(text, id).first->first;
  return id;
}

SiteId Sites::enter(std::span<const OwnFrame> frames, bool is_in_evaluation) {
  if (stacks_.size() >= most_entries) return unlisted;
  std::pmr::vector<KeptFrame> stack(&memory_.pool);
  stack.reserve(frames.size());
  const auto number = [&](PyObject* text) {
    return number_of(characters_of(text, std::pmr::u32string(&memory_.pool)));
  };
  std::uint64_t key = is_in_evaluation;
  for (const OwnFrame& frame : frames) {
    stack.push_back({number(frame.code->co_filename), number(frame.code->co_name),
                     PyCode_Addr2Line(frame.code, frame.offset), frame.code == module_call});
    key = mixed(mixed(key, stack.back().file), stack.back().line);
  }
  if (const SiteId* known = by_lines_.find(key)) return *known;
  const auto site = static_cast<SiteId>(stacks_.size());
  stacks_.push_back(std::move(stack));
  by_lines_.set(key, site);
  return site;
}

ModuleId Sites::module_in(std::span<const OwnFrame> frames) const {
  for (const OwnFrame& frame : frames) {
    if (!frame.first_variable) continue;
    const Named* named = modules_.find(key_of(frame.first_variable));
    if (named && named->type == Py_TYPE(frame.first_variable)) return named->id;
  }
  return 0;
}

Sites::Here Sites::here(bool is_in_evaluation) {
  const std::span<const OwnFrame> frames = own_frames(room_, module_call);
  if (frames.empty()) return {};
  std::uint64_t key = is_in_evaluation;
  for (const OwnFrame& frame : frames) {
    const std::uint64_t place = std::uint64_t(frame.code->co_firstlineno) << 32 | std::uint32_t(frame.offset);
    key = mixed(mixed(key, key_of(frame.code->co_filename)), place);
  }
  if (const SiteId* known = by_instructions_.find(key)) return {*known, module_in(frames)};
  const SiteId site = enter(frames, is_in_evaluation);
  if (by_instructions_.size() < most_entries) by_instructions_.set(key, site);
  return {site, module_in(frames)};
}

ModuleId Sites::name_module(PyObject* module, ModuleId model, std::u32string_view name, bool keeps_statistics) {
  if (module_names_.size() >= most_entries) return 0;
  const auto id = static_cast<ModuleId>(module_names_.size());
  const TextId text = number_of(name);
  module_names_.emplace_back(text, model != 0 ? model : id, keeps_statistics);
  const auto [entry, is_new] = module_ids_.try_emplace({model != 0 ? model : key_of(module), text}, id);
  if (!is_new) module_names_.pop_back();
  modules_.set(key_of(module), {entry->second, Py_TYPE(module)});
  return entry->second;
}

std::vector<Sites::Frame> Sites::frames_of(SiteId site) const {
  std::vector<Frame> frames;
  for (const KeptFrame& each : stacks_[site])
    frames.push_back(
        {std::u32string(texts_[each.file]), std::u32string(texts_[each.function]), each.line, each.calls_a_module});
  return frames;
}

Sites::Module Sites::module_of(ModuleId id) const {
  const auto& [text, model, keeps_statistics] = module_names_[id];
  return {std::u32string(texts_[text]), model, keeps_statistics};
}

nb::object string_of(const std::u32string& text) {
  PyObject* string = PyUnicode_FromKindAndData(PyUnicode_4BYTE_KIND, text.data(), std::ssize(text));
  if (!string) throw nb::python_error();
  return nb::steal(string);
}

detail::Origin origin_of(std::span<const Sites::Frame> frames, Host& host) {
  using detail::Origin;
  Origin origin = {.instead = frames.empty() ? "no known line" : "no line of yours"};
  bool awaits_call = false;
  for (const Sites::Frame& frame : frames) {
    awaits_call |= frame.calls_a_module;
    const nb::object file = string_of(frame.file);
    const auto owner = static_cast<Owner>(nb::cast<int>(host.sources.attr("owner")(file)));
    const Origin::Frame named = {{text_of(file), frame.line}, text_of(string_of(frame.function))};
    if (owner == Owner::library && origin.frames.empty() && !origin.library) origin.library = named;
    if (owner != Owner::user) continue;
    if (std::exchange(awaits_call, false)) origin.call = origin.frames.size();
    origin.frames.emplace_back(named).place.file = nb::cast<std::string>(host.sources.attr("shown")(file));
  }
  if (!origin.frames.empty())
    origin.frames[0].place = host.line(origin.frames[0].place.file, origin.frames[0].place.line);
  return origin;
}

}  // namespace tally::python
