// One line may call many modules, as `for layer in layers: x = layer(x)` does. Only a module that comes round again is
// an event there, or one that is new, as in a search over models.
#pragma once

#include <unordered_set>

#include "types.h"

namespace tally::python {

// What tells one model from another: its first layer. A slice of a Sequential is a new module at each call, and has old
// layers.
inline nb::handle first_layer_of(nb::handle module) {
  static const nb::handle modules = PyUnicode_InternFromString("_modules");
  constexpr int deepest = 8;
  for (int depth = 0; depth < deepest; ++depth) {
    PyObject* attributes = dictionary_of(module.ptr());
    PyObject *layers = attributes ? PyDict_GetItem(attributes, modules.ptr()) : nullptr, *first = nullptr;
    Py_ssize_t at = 0;
    if (!layers || !PyDict_Check(layers) || !PyDict_Next(layers, &at, nullptr, &first) || first == Py_None) break;
    module = first;
  }
  return module;
}

class Rounds {
 public:
  bool begins_one(std::uint64_t key, nb::handle module) {
    constexpr std::size_t most = 1024;  // places, and modules at one
    if (places_.size() > most) places_.clear();
    Place& place = places_[key];
    // Each instance holds a reference to its class.
    const nb::object last = place.last.is_valid() ? place.last() : nb::none();
    const bool is_new = last.is_none() || Py_REFCNT(last.type().ptr()) > place.instances;
    const bool begins = is_new || place.called.contains(module.ptr()) || place.called.size() > most;
    if (begins) place.called.clear();
    place.called.insert(module.ptr());
    if (!last.is(module)) place.last = nb::weakref(module);
    place.instances = Py_REFCNT(module.type().ptr());
    return begins;
  }

 private:
  struct Place {
    nb::object last;  // weakly
    Py_ssize_t instances = 0;
    std::unordered_set<const void*> called;
  };
  std::unordered_map<std::uint64_t, Place> places_;
};

}  // namespace tally::python
