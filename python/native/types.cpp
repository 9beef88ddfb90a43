#include "types.h"

#include <structmember.h>

#include <algorithm>
#include <string_view>

namespace tally::python {
namespace {

// By the name of the class or of a base.
bool is_a(const PyTypeObject* type, std::initializer_list<std::string_view> names) {
  for (; type; type = type->tp_base) {
    if (std::ranges::count(names, type->tp_name) > 0) return true;
  }
  return false;
}

PyObject* lookup(PyTypeObject* type, const char* name) {
  return _PyType_Lookup(type, nb::steal(PyUnicode_InternFromString(name)).ptr());
}

Reader reader_of(Host& host, PyObject* object) {
  if (PyModule_Check(object) || PyCode_Check(object) ||
      is_a(Py_TYPE(object),
           {"getset_descriptor", "member_descriptor", "method_descriptor", "wrapper_descriptor", "torch._C.StorageBase",
            "nanobind.nb_func", "nanobind.nb_method", "tallygrad._native.Watcher"}))
    return Reader::none;
  if (host.is_tensor(object)) return Reader::tensor;
  if (is_a(Py_TYPE(object), {"numpy.ndarray"})) return Reader::array;
  if (lookup(Py_TYPE(object), "_register_hook_dict") && !is_a(Py_TYPE(object), {"torch._C._FunctionBase"}))
    return Reader::node;
  if (PyFunction_Check(object)) return Reader::function;
  if (PyFrame_Check(object)) return Reader::frame;
  if (PyGen_Check(object)) return Reader::generator;
  if (PyType_Check(object)) return Reader::type;
  return PyObject_IS_GC(object) ? Reader::object : Reader::value;
}

}  // namespace

Type& Types::find(nb::handle object) {
  PyTypeObject* const raw = Py_TYPE(object.ptr());
  const auto [entry, added] = known_.try_emplace(raw);
  Type& type = entry->second;
  if (!added) return type;
  type = {nb::borrow(object.type()), reader_of(host_, object.ptr()), std::hash<std::string_view>()(raw->tp_name), raw};
  const traverseproc of_python_classes = Py_TYPE(host_.reader.ptr())->tp_traverse;
  for (; type.base->tp_traverse == of_python_classes; type.base = type.base->tp_base)
    type.has_slots |= type.base->tp_members && type.base->tp_members->name;

  const std::string_view name = type.base->tp_name, package = name.substr(0, name.find('.'));
  const bool is_built_in = PyType_IS_GC(type.base) || is_a(type.base, {"int", "float", "complex", "str", "bytes",
                                                                       "bytearray", "NoneType", "ellipsis", "range"});
  type.is_opaque = package == name ? !is_built_in && name != "object" : !host_.is_sized(package);
  type.is_opaque |= is_a(raw, {"_io.StringIO", "mmap.mmap"});
  type.is_file = is_a(raw, {"_io.FileIO", "_socket.socket", "mmap.mmap"});
  type.is_deque = name == "collections.deque";
  type.is_optimizer = PyType_IsSubtype(raw, reinterpret_cast<PyTypeObject*>(host_.optimizer_type.ptr())) != 0;
  if (is_a(raw, {"_io.BytesIO", "array.array"})) {
    if (PyObject* method = lookup(type.base, "__sizeof__"); method && Py_IS_TYPE(method, &PyMethodDescr_Type))
      type.size_of = reinterpret_cast<PyMethodDescrObject*>(method)->d_method->ml_meth;
  }
  return type;
}

std::int64_t shallow_bytes(PyObject* object, const Type& type) {
  constexpr std::int64_t pointer = sizeof(void*), entry = 40, least_table = 100, collector_header = 16, alignment = 16;
  if (type.size_of) {
    const nb::object size = nb::steal(type.size_of(object, nullptr));
    if (size.is_valid()) return PyLong_AsLongLong(size.ptr());
    PyErr_Clear();
  }
  const PyTypeObject* raw = Py_TYPE(object);
  const std::int64_t own = raw->tp_basicsize + (PyType_IS_GC(Py_TYPE(object)) ? collector_header : 0),
                     bytes = (own + alignment - 1) / alignment * alignment;
  if (PyLong_Check(object) || PyFloat_CheckExact(object)) return bytes;
  if (PyUnicode_Check(object)) return bytes + PyUnicode_GET_LENGTH(object) * PyUnicode_KIND(object);
  if (PyTuple_Check(object) || PyList_Check(object) || type.is_deque) return bytes + pointer * Py_SIZE(object);
  if (PyDict_Check(object))
    return bytes + (PyDict_GET_SIZE(object) > 0 ? least_table + entry * PyDict_GET_SIZE(object) : 0);
  if (PyBytes_Check(object) || PyByteArray_Check(object)) return bytes + Py_SIZE(object);
  return PyAnySet_Check(object) ? bytes + entry * PySet_GET_SIZE(object) : bytes;
}

Py_ssize_t item_count(PyObject* object, const Type& type) {
  if (PyList_Check(object) || PyTuple_Check(object) || type.is_deque) return Py_SIZE(object);
  if (PyDict_Check(object)) return PyDict_GET_SIZE(object);
  if (type.reader != Reader::object || !type.base->tp_traverse) return -1;
  if (PyAnySet_Check(object)) return PySet_GET_SIZE(object);
  Py_ssize_t parts = 0;
  for_each_referent(object, type.base, [&](PyObject*) { ++parts; });
  return parts;
}

bool has_maxlen(PyObject* deque, const Type& type) {
  PyObject* property = lookup(type.base, "maxlen");
  return !nb::steal(Py_TYPE(property)->tp_descr_get(property, deque, nullptr)).is_none();
}

bool has_bounded_state(PyObject* optimizer) {
  const auto entry = [](PyObject* owner, const char* name) {
    return owner && PyDict_Check(owner) ? PyDict_GetItemString(owner, name) : nullptr;
  };
  PyObject *const own = dictionary_of(optimizer), *state = entry(own, "state"), *groups = entry(own, "param_groups");
  if (!state || !PyDict_Check(state) || !groups || !PyList_Check(groups)) return false;
  Py_ssize_t parameters = 0;
  for (Py_ssize_t i = 0; i < PyList_GET_SIZE(groups); ++i) {
    PyObject* group = entry(PyList_GET_ITEM(groups, i), "params");
    if (group && (PyList_Check(group) || PyTuple_Check(group))) parameters += Py_SIZE(group);
  }
  return PyDict_GET_SIZE(state) <= parameters;
}

}  // namespace tally::python
