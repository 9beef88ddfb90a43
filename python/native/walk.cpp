// The readers of Python's own objects.
#include "walk.h"

#include <structmember.h>

#include <algorithm>

#include "frames.h"

namespace tally::python {
namespace {

using Kind = Reference::Kind;

// Closures of different code are different things.
std::uint64_t variety_of(PyObject* object) {
  if (PyMethod_Check(object)) object = PyMethod_GET_FUNCTION(object);
  if (!PyFunction_Check(object)) return 0;
  const auto* code = reinterpret_cast<PyCodeObject*>(PyFunction_GET_CODE(object));
  return PyObject_Hash(code->co_name) + code->co_firstlineno;
}

bool is_bare_function(PyObject* object) {
  const auto* function = reinterpret_cast<PyFunctionObject*>(object);
  return !function->func_closure && !function->func_defaults && !function->func_kwdefaults && !function->func_dict;
}

bool is_named(PyObject* name, const char* text) { return PyUnicode_CompareWithASCIIString(name, text) == 0; }

}  // namespace

Walk::Walk(Host& host, GraphMemory& memory, std::unordered_set<PathKey> traced, nb::handle targets)
    : types(host),
      paths(scratch),
      graphs(host, scratch, paths, memory, targets.is_valid()),
      host_(host),
      traced_(std::move(traced)),
      waiting_(&scratch.pool),
      bounded_(&scratch.pool),
      kept_(&scratch.pool),
      visited_(scratch),
      accounted_(scratch),
      storages_(scratch),
      with_history_(scratch) {
  for (const nb::handle own : {host.reader, host.sources}) visited_.insert(own.ptr());
  if (!targets.is_valid()) return;
  visited_.insert(targets.ptr());
  for (const nb::handle target : targets) {
    targets_.insert(target_objects_.emplace_back(nb::borrow(target)).ptr());
    visited_.insert(target.ptr());
    if (!host.is_tensor(target)) continue;
    for (const nb::handle storage : host.reader.attr("storages_of")(target))
      targets_.insert(PyLong_AsVoidPtr(nb::object(storage[0]).ptr()));
  }
}

PathId Walk::reach(PathId from, const Reference& reference, nb::handle object, std::uint64_t variety) {
  constexpr std::int64_t large_value = 1024;  // a smaller number or string counts as a part of its owner
  PyObject* const raw = object.ptr();
  if (!raw) return no_path;
  ++work;
  const Type& type = types.of(object);
  if (type.reader == Reader::none || is_plain_built_in(raw)) return no_path;
  const bool is_target = !targets_.empty() && targets_.contains(raw);
  const bool is_new = (type.reader == Reader::value && Py_REFCNT(raw) == 1) || visited_.insert(raw);
  if (!is_new && !is_target && type.reader != Reader::tensor) return no_path;
  if (type.reader == Reader::type && !is_target) return classes_.push_back(nb::borrow(object)), no_path;

  blocks += is_new;
  const std::int64_t bytes = is_new ? shallow_bytes(raw, type) : 0;
  const bool is_plain = type.reader == Reader::function
                            ? reference.edge < Edge::key && is_bare_function(raw)
                            : type.reader == Reader::value && bytes < large_value && !type.is_opaque && !type.is_file;
  if (is_plain && !is_target) {
    if (from == no_path) return no_path;
    ++paths[from].tally.objects;
    paths[from].tally.host_bytes += bytes;
    return no_path;
  }

  const PathId id = paths.find(from, reference, type, variety + variety_of(raw), is_far_);
  if (is_target) return ways_to_targets.insert(id), id;
  Path& path = paths[id];
  Tally& tally = path.tally;
  const Py_ssize_t size = item_count(raw, type);
  if (tally.count++ == 0) path.is_traced = traced_.contains(path.key);
  // Another thread may be filling such a tuple, and cannot resize it while we hold it.
  const bool may_hold = reference.edge != Edge::unexplained || !PyTuple_Check(raw);
  if (may_hold && (path.is_traced || tally.count == 1)) note_spot(id, reference, object, size);
  tally.items += std::max<Py_ssize_t>(size, 0);
  tally.objects += is_new;
  tally.host_bytes += bytes;
  tally.files += type.is_file;
  blocks += size > 0 && !PyTuple_Check(raw);
  tally.functions += (PyFunction_Check(raw) || PyMethod_Check(raw)) && from != no_path && reference.edge >= Edge::key;
  // A bounded buffer must not take objects from a list that keeps them for good.
  const bool is_bounded = type.is_deque && has_maxlen(raw, type);
  path.is_bounded = is_bounded && (path.is_bounded || tally.count == 1);
  path.bounds_state = type.is_optimizer && (path.bounds_state || tally.count == 1) && has_bounded_state(raw);
  if (type.reader != Reader::value) (is_bounded ? bounded_ : waiting_).push_back({nb::borrow(object), id, is_new});
  return id;
}

// Each is read again at every line, so only the largest are kept.
void Walk::note_spot(PathId path, const Reference& reference, nb::handle object, Py_ssize_t size) {
  constexpr std::size_t most = 32;
  const auto& [kind, anchor, name, index] = reference.place;
  Spot spot = {{static_cast<Place::Kind>(kind), nb::borrow(anchor), nb::borrow(name), index}, nb::borrow(object), size};
  if (paths[path].tally.count == 1) return void(paths[path].first = std::move(spot));
  std::vector<Spot>& own = spots[path];
  if (own.size() < most) return own.push_back(std::move(spot));
  Spot& least = *std::ranges::min_element(own, {}, &Spot::size);
  if (least.size >= size) return;
  // Letting go of them now might run a finalizer.
  kept_.push_back(least.object);
  kept_.push_back(least.place.anchor);
  least = std::move(spot);
}

void Walk::read_waiting() {
  for (; !waiting_.empty(); waiting_.pop_front()) read(waiting_.front());
}

void Walk::read(const Item& item) {
  PyObject* const raw = item.object.ptr();
  Type& type = types.of(raw);
  const auto read_frame = [&](nb::handle frame) {
    for (const Root& each : variables_of(frame))
      reach(item.path, reference_to(each.edge, each.scope, each.place), each.object);
  };
  switch (type.reader) {
    case Reader::none:
    case Reader::value:
    case Reader::type: return;
    case Reader::tensor: return read_tensor(item);
    case Reader::array: return read_array(item);
    case Reader::node: return graphs.add(item.path, item.object);
    case Reader::function: return read_function(item.path, raw);
    case Reader::frame:
      read_frame(raw);
      reach(item.path, {.edge = Edge::part}, kept_.emplace_back(caller_of(raw)));
      return;
    case Reader::generator:
      if (const nb::object frame = item.object.attr("gi_frame"); !frame.is_none() && visited_.insert(frame.ptr()))
        read_frame(kept_.emplace_back(frame));
      return read_items(item.path, raw, type);
    default:
      read_attributes(item.path, raw, type);
      if (type.base->tp_traverse) read_items(item.path, raw, type);
  }
}

void Walk::read_entries(PathId path, nb::handle scope, PyObject* dictionary) {
  if (!dictionary || !visited_.insert(dictionary)) return;
  paths[path].tally.host_bytes += shallow_bytes(dictionary, types.of(dictionary));
  blocks += 2;
  PyObject *name = nullptr, *value = nullptr;
  for (Py_ssize_t at = 0; PyDict_Next(dictionary, &at, &name, &value);) {
    if (!PyUnicode_CheckExact(name)) {
      reach(path, {}, value);
    } else if (PyDict_Check(value) &&
               (is_named(name, "_parameters") || is_named(name, "_buffers") || is_named(name, "_modules"))) {
      read_entries(path, scope, value);  // they are a module's attributes, to its author
    } else {
      reach(path, {Edge::attribute, scope, {Kind::entry, dictionary, name}}, value);
    }
  }
}

// Python keeps an instance's attributes in a row until something asks for its dictionary, and to make millions of those
// would cost the script memory. So one that has as many attributes as the last of its class is asked for the same
// names.
bool Walk::read_like_the_last(PathId path, PyObject* object, const Type& type) {
  if (type.attributes.empty() || type.has_slots || type.base->tp_traverse) return false;
  std::size_t count = 0;
  PyObject* first = nullptr;
  for_each_referent(object, Py_TYPE(object), [&](PyObject* each) {
    if (each != type.type.ptr() && count++ == 0) first = each;
  });
  if (count != type.attributes.size() || (count == 1 && PyDict_Check(first))) return false;
  values_.clear();
  for (const nb::handle name : type.attributes) {
    PyObject* value = PyObject_GenericGetAttr(object, name.ptr());
    if (!value) return PyErr_Clear(), false;
    Py_DECREF(values_.emplace_back(value));  // the object keeps it
  }
  for (std::size_t i = 0; i < count; ++i)
    reach(path, {Edge::attribute, type.type, {Kind::attribute, object, type.attributes[i]}}, values_[i]);
  constexpr std::int64_t header = 32;
  paths[path].tally.host_bytes += header + static_cast<std::int64_t>(count * sizeof(void*));
  ++blocks;
  return true;
}

void Walk::read_slots(PathId path, PyObject* object, const Type& type) {
  for (PyTypeObject* each = Py_TYPE(object); type.has_slots && each != type.base; each = each->tp_base) {
    for (const PyMemberDef* member = each->tp_members; member && member->name; ++member) {
      if (member->type != T_OBJECT_EX) continue;
      reach(path, {Edge::attribute, type.type, {.name = nb::str(member->name)}},
            *reinterpret_cast<PyObject**>(reinterpret_cast<char*>(object) + member->offset));
    }
  }
}

void Walk::read_attributes(PathId path, PyObject* object, Type& type) {
  if (PyList_CheckExact(object) || PyTuple_CheckExact(object) || PyDict_CheckExact(object)) return;
  if (read_like_the_last(path, object, type)) return;
  if (PyObject* own = dictionary_of(object)) {
    read_entries(path, type.type, own);
    constexpr Py_ssize_t most_in_a_row = 30;
    const bool may_serve = paths[path].tally.count > 1 && PyDict_GET_SIZE(own) <= most_in_a_row &&
                           std::ssize(type.attributes) != PyDict_GET_SIZE(own);
    PyObject* name = nullptr;
    if (may_serve) type.attributes.clear();
    for (Py_ssize_t at = 0; may_serve && PyDict_Next(own, &at, &name, nullptr);) {
      // To ask for a property would run its code.
      PyObject* shared = PyUnicode_CheckExact(name) ? _PyType_Lookup(Py_TYPE(object), name) : nullptr;
      if (!PyUnicode_CheckExact(name) || (shared && Py_TYPE(shared)->tp_descr_get)) {
        type.attributes.clear();
        break;
      }
      type.attributes.push_back(nb::borrow(name));
    }
  }
  read_slots(path, object, type);
  if (!std::exchange(type.is_reached, true)) reach(path, {.edge = Edge::part}, type.type);
}

// What a built-in container, or any other type that is written in C, tells the garbage collector.
void Walk::read_items(PathId path, PyObject* object, const Type& type) {
  constexpr Py_ssize_t most_named = 32;  // a larger dictionary is a table, and its keys are data
  if (PyDict_Check(object)) {
    PyObject *key = nullptr, *value = nullptr;
    for (Py_ssize_t at = 0; PyDict_Next(object, &at, &key, &value);) {
      const bool has_name = PyDict_GET_SIZE(object) <= most_named && PyUnicode_CheckExact(key);
      reach(path, has_name ? Reference{Edge::key, {}, {Kind::entry, object, key}} : Reference(), value);
      reach(path, {.edge = Edge::part}, key);
    }
    return;
  }
  const bool is_container = PyList_Check(object) || PyTuple_Check(object) || type.is_deque || PyAnySet_Check(object);
  const Reference reference = {.edge = is_container ? Edge::item : Edge::part};
  for_each_referent(object, type.base, [&](PyObject* item) { reach(path, reference, item); });
}

// Not its globals, which lead to a whole library.
void Walk::read_function(PathId path, PyObject* function) {
  static const nb::handle defaults = PyUnicode_InternFromString("__defaults__");
  const auto* raw = reinterpret_cast<PyFunctionObject*>(function);
  const nb::handle scope = reinterpret_cast<PyCodeObject*>(raw->func_code)->co_name;
  if (raw->func_closure) {
    const nb::object names = nb::handle(raw->func_code).attr("co_freevars");
    visited_.insert(raw->func_closure);
    for (std::size_t i = 0; i < nb::len(names); ++i) {
      PyObject* cell = PyTuple_GET_ITEM(raw->func_closure, i);
      blocks += visited_.insert(cell);
      reach(path, {Edge::variable, scope, {Kind::cell, cell, PyTuple_GET_ITEM(names.ptr(), i)}}, PyCell_GET(cell));
    }
  }
  for (PyObject* values : {raw->func_defaults, raw->func_kwdefaults})
    reach(path, {Edge::attribute, {}, {.name = defaults}}, values);
  read_entries(path, {}, raw->func_dict);
}

}  // namespace tally::python
