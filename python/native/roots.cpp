// The roots of a walk, in order: the user's globals and frames, libraries' frames, globals and classes, references that
// no object explains, and cycles.
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "frames.h"
#include "tally/analysis/holder/graph.h"
#include "walk.h"

namespace tally::python {
namespace {

using detail::VertexId, detail::VertexIds;

nb::object module_name(nb::handle globals) {
  PyObject* name = PyDict_GetItemString(globals.ptr(), "__name__");
  const auto is = [&](const char* text) { return PyUnicode_CompareWithASCIIString(name, text) == 0; };
  return name && PyUnicode_CheckExact(name) && !is("__main__") && !is("__mp_main__") ? nb::borrow(name)
                                                                                     : nb::object(nb::str(""));
}

nb::object qualified(nb::handle module, nb::handle name) {
  return nb::len(module) == 0 ? nb::borrow(name) : nb::steal(PyUnicode_FromFormat("%U.%U", module.ptr(), name.ptr()));
}

// The objects that the collector knows and the walk has not reached.
struct Unreached {
  std::pmr::vector<PyObject*> roots;  // with a reference that none of them explains
  std::pmr::vector<PyObject*> garbage;
};

Unreached unreached_among(nb::handle all, AddressSet& visited, Types& types, Scratch& scratch) {
  Unreached rest = {std::pmr::vector<PyObject*>(&scratch.pool), std::pmr::vector<PyObject*>(&scratch.pool)};
  std::pmr::unordered_map<PyObject*, Py_ssize_t> unexplained(&scratch.pool);
  AddressSet is_unreached(scratch), is_alive(scratch);
  for (const nb::handle object : nb::borrow<nb::list>(all)) {
    if (visited.contains(object.ptr()) || is_plain_built_in(object.ptr())) continue;
    // PyTorch keeps the Python object of a node for as long as the node.
    if (const Reader reader = types.of(object).reader; reader == Reader::none || reader == Reader::node) continue;
    is_unreached.insert(rest.garbage.emplace_back(object.ptr()));
    unexplained[object.ptr()] = Py_REFCNT(object.ptr()) - 1;
  }
  for (PyObject* object : rest.garbage) {
    for_each_referent(object, Py_TYPE(object), [&](PyObject* item) {
      if (is_unreached.contains(item)) --unexplained[item];
    });
  }
  std::ranges::copy_if(rest.garbage, std::back_inserter(rest.roots),
                       [&](PyObject* each) { return unexplained[each] > 0; });
  for (std::pmr::vector<PyObject*> waiting(rest.roots, &scratch.pool); !waiting.empty();) {
    PyObject* object = waiting.back();
    waiting.pop_back();
    if (!is_alive.insert(object)) continue;
    for_each_referent(object, Py_TYPE(object), [&](PyObject* item) {
      if (is_unreached.contains(item)) waiting.push_back(item);
    });
  }
  std::erase_if(rest.garbage, [&](PyObject* each) { return is_alive.contains(each); });
  return rest;
}

// The groups of objects that only hold each other.
std::vector<std::vector<nb::object>> rings_in(std::span<PyObject* const> garbage) {
  std::unordered_map<PyObject*, VertexId> ids;
  VertexIds all;
  for (PyObject* object : garbage) all.push_back(ids[object] = static_cast<VertexId>(all.size()));
  std::vector<detail::Link> links;
  for (const VertexId id : all) {
    for_each_referent(garbage[id], Py_TYPE(garbage[id]), [&](PyObject* item) {
      if (const auto to = ids.find(item); to != ids.end()) links.push_back({.from = id, .to = to->second});
    });
  }
  const detail::OwnershipGraph graph(std::vector<detail::Vertex>(all.size()), std::move(links), {});
  const VertexIds component = graph.components(all);
  std::map<VertexId, std::vector<nb::object>> rings;
  for (const VertexId id : all) {
    const auto stays_inside = [&](const detail::Link& link) { return component[link.to] == component[id]; };
    if (std::ranges::any_of(graph.links_from(id), stays_inside))
      rings[component[id]].push_back(nb::borrow(garbage[id]));
  }
  std::vector<std::vector<nb::object>> found;
  found.reserve(rings.size());
  for (auto& [number, ring] : rings) found.push_back(std::move(ring));
  return found;
}

// C code holds many lists, so one is told from the others by what it has.
std::uint64_t contents_of(PyObject* object, Types& types) {
  PyObject* first = (PyList_Check(object) || PyTuple_Check(object)) && Py_SIZE(object) > 0
                        ? PySequence_Fast_ITEMS(object)[0]
                        : nullptr;
  if (Py_ssize_t at = 0; PyDict_Check(object)) PyDict_Next(object, &at, nullptr, &first);
  return first ? types.of(first).key : 0;
}

}  // namespace

std::vector<Walk::Root> Walk::variables_of(nb::handle frame) {
  const nb::object code = code_of(frame), function = code.attr("co_name");
  const nb::object scope =
      host_.owner_of_code(code) == Owner::user ? function : qualified(module_name(globals_of(frame)), function);
  const std::vector<nb::object> names = variable_names(code);
  std::vector<Root> roots;
  for (std::size_t i = 0; i < names.size(); ++i) {
    roots.push_back({Edge::variable,
                     scope,
                     {Place::Kind::variable, nb::borrow(frame), names[i], i},
                     variable_of(frame, i, names[i])});
  }
  return roots;
}

// One at a time, so that a loop's passing names take nothing from the names that were defined before it.
void Walk::from_roots(const std::vector<Root>& roots) {
  for (const Root& root : roots) {
    if (!passed_over.empty() && passed_over.contains({text_of(root.scope), text_of(root.place.name)})) continue;
    reach(no_path, reference_to(root.edge, root.scope, root.place), root.object);
    read_waiting();
  }
}

void Walk::from_names(nb::handle scope, nb::handle dictionary) {
  std::vector<Root> roots;
  PyObject *name = nullptr, *value = nullptr;
  for (Py_ssize_t at = 0; PyDict_Next(dictionary.ptr(), &at, &name, &value);) {
    if (PyUnicode_CheckExact(name) && types.of(value).reader != Reader::none && !is_plain_built_in(value))
      roots.push_back({Edge::global,
                       nb::borrow(scope),
                       {Place::Kind::entry, nb::borrow(dictionary), nb::borrow(name)},
                       nb::borrow(value)});
  }
  from_roots(roots);
}

// Outermost first, so that a callee's name for a list does not take it from its owner. What called the user's code,
// such as pytest or a notebook's kernel, waits for a walk of the whole process.
void Walk::from_frames(const std::vector<nb::object>& frames) {
  bool is_inside = false;
  for (const nb::object& frame : frames) {
    const Owner owner = host_.owner_of_code(code_of(frame));
    is_inside |= owner == Owner::user;
    if (owner == Owner::hidden && nb::cast<bool>(host_.sources.attr("is_ours")(code_of(frame)))) continue;
    for (const nb::object& each : lists_in_loops(frame)) iterators_.push_back(nb::iter(each));
    is_inside ? from_roots(variables_of(frame)) : outer_frames_.push_back(frame);
  }
}

// A class is a root under its own name, whoever refers to it.
void Walk::from_classes() {
  std::vector<nb::object> later;
  for (std::size_t i = 0; i < classes_.size(); ++i) {
    const nb::object each = classes_[i];
    auto* type = reinterpret_cast<PyTypeObject*>(each.ptr());
    if (!type->tp_dict || !PyType_HasFeature(type, Py_TPFLAGS_HEAPTYPE)) continue;
    PyObject* module = PyDict_GetItemString(type->tp_dict, "__module__");
    const bool has_module = module && PyUnicode_CheckExact(module);
    if (!is_far_ && !(has_module && host_.is_users_module(module))) {
      later.push_back(each);
      continue;
    }
    for (PyObject* own : {type->tp_dict, type->tp_mro, type->tp_bases}) visited_.insert(own);
    const nb::handle name = reinterpret_cast<PyHeapTypeObject*>(type)->ht_name;
    from_names(is_far_ && has_module ? qualified(module, name) : nb::borrow(name), type->tp_dict);
    reach(no_path, {}, reinterpret_cast<PyObject*>(type->tp_base));
  }
  classes_ = std::move(later);
}

void Walk::finish() {
  do {
    read_waiting();
    from_classes();
    std::swap(waiting_, bounded_);
    if (waiting_.empty())
      graphs.walk([this](PathId path, nb::handle saved, nb::handle context) { read_node(path, saved, context); });
  } while (!waiting_.empty() || !bounded_.empty() || graphs.has_waiting());
}

void Walk::from_the_script(nb::handle given, nb::handle frames) {
  // A library's globals are roots of their own, later.
  PyObject *const modules = PyImport_GetModuleDict(), *module = nullptr;
  visited_.insert(modules);
  for (Py_ssize_t at = 0; PyDict_Next(modules, &at, nullptr, &module);) {
    if (PyModule_Check(module)) visited_.insert(PyModule_GetDict(module));
  }
  std::vector<std::vector<nb::object>> stacks = {stack_of(current_frame())};
  for (const nb::handle frame : host_.sources.attr("frames_of_other_threads")()) stacks.push_back(stack_of(frame));
  stacks.emplace_back();
  for (const nb::handle frame : frames) stacks.back().push_back(nb::borrow(frame));
  for (const auto& stack : stacks) {
    for (const nb::object& frame : stack) visited_.insert(kept_.emplace_back(frame).ptr());
  }

  for (const nb::handle each : host_.sources.attr("modules")())
    from_names(module_name(PyModule_GetDict(each.ptr())), PyModule_GetDict(each.ptr()));
  for (const auto& stack : stacks) from_frames(stack);
  from_names(nb::str(""), given);
  finish();
}

void Walk::from_the_rest() {
  is_far_ = true;
  // Classes come before the modules that import them, so that a cache on a method is named by its class.
  for (const nb::handle module : nb::steal<nb::list>(PyDict_Values(PyImport_GetModuleDict()))) {
    if (!PyModule_Check(module.ptr())) continue;
    const nb::object name = module_name(PyModule_GetDict(module.ptr()));
    if (nb::len(name) > 0 && !host_.is_users_module(name)) from_names(name, PyModule_GetDict(module.ptr()));
    from_classes();
  }
  for (const nb::object& frame : outer_frames_) from_roots(variables_of(frame));
  finish();
  for (const nb::object& each : iterators_) reach(no_path, {.edge = Edge::unexplained}, each);
  finish();
  // What a target itself holds is explained, and is no way to it.
  const std::set<PathId> ways = ways_to_targets;
  for (const nb::handle target : target_objects_)
    waiting_.push_back({nb::borrow(target), paths.find(no_path, {}, types.of(target), 0, true), true});
  finish();
  ways_to_targets = ways;
  from_the_unreached();
}

void Walk::from_the_unreached() {
  std::vector<std::pair<nb::object, std::uint64_t>> held;
  graphs.let_go(visited_);
  std::vector<nb::object> bare_tensors;
  std::vector<std::vector<nb::object>> rings;
  {
    // No Python code may run while this list lives: another thread could then run, and a tuple that it is filling
    // cannot be resized while anything else refers to it. For the same reason tuples are read at once.
    const nb::object all = nb::module_::import_("gc").attr("get_objects")();
    const Unreached rest = unreached_among(all, visited_, types, scratch);
    rings = rings_in(rest.garbage);
    for (PyObject* object : rest.roots) {
      if (host_.is_tensor(object)) {
        bare_tensors.push_back(nb::borrow(object));
      } else if (!PyTuple_CheckExact(object)) {
        held.emplace_back(nb::borrow(object), contents_of(object, types));
      } else if (const PathId path = reach(no_path, {.edge = Edge::unexplained}, object, contents_of(object, types));
                 path != no_path && targets_.count(object) == 0) {
        waiting_.pop_back();
        read_items(path, object, types.of(object));
      }
    }
  }
  for (const auto& [object, variety] : held) reach(no_path, {.edge = Edge::unexplained}, object, variety);
  finish();

  for (const std::vector<nb::object>& ring : rings) {
    const auto rank = [&](const nb::object& each) {
      return std::tuple(!PyFunction_Check(each.ptr()), !PyType_HasFeature(Py_TYPE(each.ptr()), Py_TPFLAGS_HEAPTYPE),
                        host_.is_tensor(each), types.of(each).key);
    };
    const PathId path = reach(no_path, {.edge = Edge::cycle}, std::ranges::min(ring, {}, rank));
    read_waiting();
    if (path != no_path && paths[path].tally.count == 1) paths[path].ring = nb::cast(ring);
  }
  finish();

  from_bare_tensors(bare_tensors);
}

// A tensor that C++ shares may be one that a graph has saved, so the graphs of the others are walked first.
void Walk::from_bare_tensors(const std::vector<nb::object>& bare) {
  const auto node_of = [&](nb::handle tensor) { return host_.reader.attr("node_of")(tensor); };
  const auto reach_if = [&](bool is_shared, const nb::object& tensor) {
    if (accounted_.contains(tensor.ptr())) return;
    const nb::object facts = host_.reader.attr("read_bare")(tensor);
    if (is_shared == (nb::cast<bool>(facts[0]) || (!host_.reads_saved_tensors && graphs.has_met(node_of(tensor)))))
      reach(no_path, {.edge = Edge::unexplained}, tensor, 2 * int{is_shared} + int{nb::cast<bool>(facts[1])});
  };
  // An older PyTorch tells neither. There, one that lies in the newest one's history is taken to be saved.
  if (!host_.reads_saved_tensors && !bare.empty()) {
    reach_if(false, std::ranges::max(bare, {}, [&](const nb::object& tensor) {
               return nb::cast<std::int64_t>(host_.reader.attr("number_of")(node_of(tensor)));
             }));
    finish();
  }
  for (const bool is_shared : {false, true}) {
    for (const nb::object& tensor : bare) reach_if(is_shared, tensor);
    finish();
  }
}

}  // namespace tally::python
