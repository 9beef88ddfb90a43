#include "paths.h"

namespace tally::python {
namespace {

std::uint64_t mixed(std::uint64_t key, std::uint64_t value) {
  constexpr std::uint64_t odd = 0x9e3779b97f4a7c15;
  key = (key ^ value) * odd;
  return key ^ key >> 32;
}

std::uint64_t hash_of(nb::handle string) {
  return string.is_valid() && PyUnicode_CheckExact(string.ptr()) ? PyObject_Hash(string.ptr()) : 0;
}

// "out*" for "out17". Invalid if the name has no digit.
nb::object stem_of(nb::handle name) {
  if (!name.is_valid() || !PyUnicode_IS_ASCII(name.ptr())) return {};
  const std::string_view whole(static_cast<const char*>(PyUnicode_DATA(name.ptr())), PyUnicode_GET_LENGTH(name.ptr()));
  const std::size_t digit = whole.find_first_of("0123456789");
  return digit == whole.npos ? nb::object() : nb::str((std::string(whole.substr(0, digit)) + "*").c_str());
}

}  // namespace

PathId Paths::find(PathId from, const Reference& reference, const Type& type, std::uint64_t variety, bool is_far) {
  constexpr int most_names = 256, most_numbered = 8, deepest = 64;  // under one path, and edges: more are folded
  const nb::handle name = reference.edge < Edge::item ? reference.place.name : nb::handle();
  const PathKey edge = mixed(mixed(type.key + variety, hash_of(name)), static_cast<std::uint64_t>(reference.edge)),
                key = mixed(from == no_path ? hash_of(reference.scope) + int{is_far} : all_[from]->key, edge);
  auto& recent = recent_[key % recent_.size()];
  if (recent.first == key) return recent.second;
  if (const auto known = ids_.find(key); known != ids_.end()) return (recent = *known).second;

  if (from != no_path && name.is_valid() && all_[from]->named_children == most_names)
    return find(from, {.edge = Edge::item}, type, variety, is_far);
  // `out17` and `out18` are items under another spelling, once there are many.
  if (const nb::object stem = reference.edge < Edge::key ? stem_of(name) : nb::object(); stem.is_valid()) {
    const PathKey family = mixed(from == no_path ? hash_of(reference.scope) : all_[from]->key, hash_of(stem));
    if (++numbered_[family] > most_numbered)
      return ids_[key] = find(from, {reference.edge, reference.scope, {.name = stem}}, type, variety, is_far);
  }
  // An edge that comes round again, as in a linked list, leads back to where it first stood.
  int depth = 0;
  for (PathId above = from; above != no_path; above = all_[above]->parent) {
    if (all_[above]->last_edge != edge && ++depth < deepest) continue;
    all_[above]->is_linked |= reference.edge == Edge::attribute;
    return ids_[key] = depth < deepest ? above : from;
  }
  if (from != no_path && name.is_valid()) ++all_[from]->named_children;
  own_.push_back({.key = key,
                  .last_edge = edge,
                  .parent = from,
                  .edge = reference.edge,
                  .is_far = is_far,
                  .name = nb::borrow(name),
                  .scope = nb::borrow(reference.scope),
                  .type = &type});
  all_.push_back(&own_.back());
  return ids_[key] = size() - 1;
}

detail::Holder Paths::holder_of(PathId id, HolderId parent) const {
  const Path& path = *all_[id];
  const auto words = [](nb::handle object) {
    if (!object.is_valid()) return std::string();
    return PyType_Check(object.ptr()) ? type_name(reinterpret_cast<PyTypeObject*>(object.ptr())) : text_of(object);
  };
  return {.parent = parent,
          .edge = path.edge,
          .name = words(path.name),
          .scope = words(path.scope),
          .type = words(path.type->type),
          .is_far = path.is_far,
          .is_opaque = path.type->is_opaque};
}

}  // namespace tally::python
