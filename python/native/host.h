// What the native module asks of the Python half: PyTorch's objects, and source files.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>

#include <cstdint>
#include <set>
#include <string>
#include <unordered_map>

#include "tally/analysis/balance/recording.h"

namespace tally::python {

namespace nb = nanobind;

// Whose code a file is. These are the values of tallygrad.sources.Owner.
enum class Owner : std::uint8_t {
  user,
  library,
  hidden,  // PyTorch's, the standard library's and our own: a store there is put down to its caller
};

// The fields of a storage, as tallygrad.pytorch.Reader describes it.
enum StorageField : std::uint8_t {
  storage_identity,
  storage_size,
  storage_device,
  storage_is_shared,
  storage_is_resizable
};

class Host {
 public:
  // See tallygrad/pytorch.py and sources.py.
  Host(nb::object pytorch_reader, nb::object source_files)
      : reader(std::move(pytorch_reader)), sources(std::move(source_files)), tensor_type(reader.attr("tensor_type")) {
    for (const nb::handle name : sources.attr("sized_packages")) sized_packages_.insert(nb::cast<std::string>(name));
  }

  // By type, since isinstance() may run the object's own code. Tensor is a Python class, so built-ins fail at once.
  bool is_tensor(nb::handle object) const {
    return PyType_HasFeature(Py_TYPE(object.ptr()), Py_TPFLAGS_HEAPTYPE) &&
           PyType_IsSubtype(Py_TYPE(object.ptr()), reinterpret_cast<PyTypeObject*>(tensor_type.ptr())) != 0;
  }

  bool is_in_a_trace() const { return reader.attr("is_tracing")().is(Py_True); }

  Owner owner_of_code(nb::handle code) {
    const nb::handle file = reinterpret_cast<PyCodeObject*>(code.ptr())->co_filename;
    if (const auto known = owners_.find(file.ptr()); known != owners_.end()) return known->second.second;
    const auto owner = static_cast<Owner>(nb::cast<int>(sources.attr("owner")(file)));
    owners_[file.ptr()] = {nb::borrow(file), owner};
    return owner;
  }
  bool is_users_module(nb::handle name) { return nb::cast<bool>(sources.attr("is_users_module")(name)); }
  // Whether the objects of this package's types keep no memory that the walk cannot see.
  bool is_sized(std::string_view package) const { return sized_packages_.contains(package); }

  SourceLine line(const std::string& file, int number) const {
    return {nb::cast<std::string>(sources.attr("shown")(file)), number,
            nb::cast<std::string>(sources.attr("text")(file, number))};
  }

  // From a tallygrad.sources.Suggestion, or None.
  std::optional<detail::Store> store_of(nb::handle suggestion) {
    if (suggestion.is_none()) return {};
    detail::Store store = {.is_a_guess = nb::cast<bool>(suggestion.attr("is_a_guess")),
                           .holder = nb::cast<std::string>(suggestion.attr("holder"))};
    const SourceLine place =
        line(nb::cast<std::string>(suggestion.attr("file")), nb::cast<int>(suggestion.attr("line")));
    const auto owner = static_cast<Owner>(nb::cast<int>(sources.attr("owner")(place.file)));
    owner == Owner::user ? store.lines.push_back(place) : void(store.library_line = place);
    return store;
  }

  nb::object reader, sources, tensor_type;
  nb::object optimizer_type = reader.attr("optimizer_type");
  std::string standard_library = nb::cast<std::string>(sources.attr("standard"));  // its folder
  bool reads_saved_tensors = nb::cast<bool>(reader.attr("reads_saved_tensors"));
  bool collector_is_on = true;  // as the script has set it

 private:
  std::set<std::string, std::less<>> sized_packages_;
  std::unordered_map<PyObject*, std::pair<nb::object, Owner>> owners_;  // by file name, which is kept alive
};

// A name need not be valid Unicode, and is printed to a terminal.
inline std::string text_of(nb::handle string) {
  const nb::bytes utf8 = nb::steal<nb::bytes>(PyUnicode_AsEncodedString(string.ptr(), "utf-8", "replace"));
  if (!utf8.is_valid()) throw nb::python_error();
  std::string text(utf8.c_str(), utf8.size());
  std::erase_if(text, [](unsigned char c) { return c < ' '; });
  return text;
}

// "Linear", without its module.
inline std::string type_name(PyTypeObject* type) {
  const std::string name = type->tp_name;
  return name.substr(name.rfind('.') + 1);
}

// An error of the watcher's own must not reach the script. Ctrl-C and what its signal handlers raise are
// the script's.
inline bool is_for_the_script(const nb::python_error& error) {
  return nb::module_::import_("tallygrad.sources")
      .attr("is_for_the_script")(error.value(), error.traceback())
      .is(Py_True);
}

}  // namespace tally::python
