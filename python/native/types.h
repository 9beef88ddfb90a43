// How to read and size an object of each type. Nothing here runs Python code.
#pragma once

#include <vector>

#include "host.h"

namespace tally::python {

enum class Reader : std::uint8_t {
  none,   // modules and code, which lead to every library
  value,  // it refers to nothing
  tensor,
  array,
  node,  // of a graph, and written in C++
  function,
  frame,
  generator,
  type,
  object,  // a container or an instance
};

struct Type {
  nb::object type;
  Reader reader = Reader::object;
  std::uint64_t key = 0;         // the same for types of one name
  PyTypeObject* base = nullptr;  // the first that is written in C
  bool has_slots = false;
  bool is_opaque = false;  // an extension's, which may own any amount of memory
  bool is_file = false, is_deque = false, is_optimizer = false;
  bool is_reached = false;  // the class itself, as a root
  PyCFunction size_of = nullptr;
  std::vector<nb::object> attributes = {};  // of one instance, in order
};

class Types {
 public:
  explicit Types(Host& host) : host_(host) {}
  Type& of(nb::handle object) {
    Type*& recent = recent_[reinterpret_cast<std::uintptr_t>(Py_TYPE(object.ptr())) / sizeof(void*) % recent_.size()];
    if (!recent || !recent->type.is(object.type())) recent = &find(object);
    return *recent;
  }

 private:
  Type& find(nb::handle object);

  Host& host_;
  std::unordered_map<PyTypeObject*, Type> known_;
  std::array<Type*, 61> recent_ = {};
};

// Near what sys.getsizeof() gives.
std::int64_t shallow_bytes(PyObject* object, const Type& type);
// The number of items in a container, or of parts in another object that is written in C. Otherwise -1.
Py_ssize_t item_count(PyObject* object, const Type& type);
bool has_maxlen(PyObject* deque, const Type& type);
// Whether its state has no more entries than its groups have parameters.
bool has_bounded_state(PyObject* optimizer);

// Calls `visit` with what `type`, the object's class or a base of it, shows to the garbage collector.
template <class Visit>
void for_each_referent(PyObject* object, const PyTypeObject* type, Visit visit) {
  if (!type->tp_traverse || !PyObject_IS_GC(object)) return;
  // No exception may pass through Python's own code.
  const auto each = [](PyObject* item, void* call) noexcept {
    try {
      (*static_cast<Visit*>(call))(item);
      return 0;
    } catch (const std::bad_alloc&) {
      return -1;
    }
  };
  if (type->tp_traverse(object, each, &visit) != 0) throw std::bad_alloc();
}

// A function that is written in C, and is no method of an object that it would keep alive.
inline bool is_plain_built_in(PyObject* object) {
  if (!Py_IS_TYPE(object, &PyCFunction_Type)) return false;
  PyObject* self = PyCFunction_GET_SELF(object);
  return !self || !PyObject_IS_GC(self) || PyModule_Check(self) || PyType_Check(self);
}

// An instance's dictionary, or null. Python may have to make it.
inline PyObject* dictionary_of(PyObject* object) {
#if PY_MINOR_VERSION >= 13
  // C code may give a type a dictionary and leave it a built-in's destructor, as pybind11 does for static properties.
  // One that was made for such an object would outlive its values.
  PyTypeObject* type = Py_TYPE(object);
  if (PyType_HasFeature(type, Py_TPFLAGS_INLINE_VALUES) && type->tp_dealloc == type->tp_base->tp_dealloc &&
      !PyType_HasFeature(type->tp_base, Py_TPFLAGS_HEAPTYPE))
    return nullptr;
#endif
  PyObject** own = _PyObject_GetDictPtr(object);
  return own && *own && PyDict_Check(*own) ? *own : nullptr;
}

}  // namespace tally::python
