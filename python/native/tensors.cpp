// The readers of tensors, arrays and graph nodes. tallygrad/pytorch.py has the half that asks PyTorch.
#include "peak_watch.h"
#include "walk.h"

namespace tally::python {
namespace {

using detail::Role;

// A call into Python takes as long as walking this many plain objects.
constexpr std::int64_t work_of_a_call = 60;

// PyTorch's allocators of devices hand out multiples of 512 bytes.
std::int64_t padding_of(std::int64_t bytes) { return -bytes & 511; }

enum TensorField : std::uint8_t { own_storages, viewed_bytes, is_parameter, has_history, gradient, hooks, base };

}  // namespace

// Returns the bytes that are new.
std::int64_t Walk::add_storages(PathId path, nb::handle storages, Role role) {
  Tally& tally = paths[path].tally;
  std::int64_t added = 0;
  for (const nb::handle storage : storages) {
    const void* address = PyLong_AsVoidPtr(nb::object(storage[int{storage_identity}]).ptr());
    if (targets_.contains(address)) ways_to_targets.insert(path);
    // What no variable of the script's reaches may well be a graph's, whose tensors keep their Python objects.
    if (peak_watch && !storage[int{storage_is_resizable}].is_none())
      peak_watch->found(storage, is_far_ && role == Role::other ? std::nullopt : std::optional(role));
    if (!storages_.insert(address)) continue;
    const auto bytes = nb::cast<std::int64_t>(storage[int{storage_size}]);
    added += bytes;
    ++blocks;
    tally.shared += nb::cast<bool>(storage[int{storage_is_shared}]);
    if (storage[int{storage_device}].is_none()) continue;
    tally.device_bytes += bytes;
    tally.device_padding += padding_of(bytes);
    bytes_by_device[nb::cast<std::string>(storage[int{storage_device}])][path] += bytes;
  }
  return added;
}

// A view's base and a graph's saved tensors are held by C++, and are no lost references.
void Walk::account_for(nb::handle tensor) {
  if (tensor.is_none() || !accounted_.insert(kept_.emplace_back(nb::borrow(tensor)).ptr())) return;
  tensors += tensor.type().is(host_.tensor_type);
  ++blocks;
}

// A data set may have millions of small tensors. Past the first few thousand on a path, most are taken to be like the
// last that was read.
bool Walk::skips(const Item& item) {
  constexpr std::int64_t always_read = 4096, one_in = 64;
  Tally& tally = paths[item.path].tally;
  const std::int64_t count = tally.tensors + tally.arrays;
  if (count <= always_read || count % one_in == 0 || tally.histories > 0 || !targets_.empty()) return false;
  tally += last_read_[item.path];
  for (auto& [device, bytes] : bytes_by_device) {
    if (bytes.contains(item.path)) bytes[item.path] += last_read_[item.path].device_bytes;
  }
  blocks += 1 + last_read_[item.path].tensors;
  return true;
}

bool Walk::is_in_an_optimizer(PathId path) {
  static const nb::handle state = PyUnicode_InternFromString("state");
  for (; path != no_path; path = paths[path].parent) {
    const nb::handle scope = paths[path].scope;
    if (paths[path].name.is(state) && scope.is_valid() && PyType_Check(scope.ptr()))
      return PyType_IsSubtype(reinterpret_cast<PyTypeObject*>(scope.ptr()),
                              reinterpret_cast<PyTypeObject*>(host_.optimizer_type.ptr())) != 0;
  }
  return false;
}

void Walk::read_tensor(const Item& item) {
  Path& path = paths[item.path];
  const auto add_history = [&] {
    ++path.tally.histories;
    graphs.add(item.path, item.object);
  };
  if (!item.is_new) return with_history_.contains(item.object.ptr()) ? add_history() : void();
  if (accounted_.insert(item.object.ptr())) tensors += item.object.type().is(host_.tensor_type);
  if (skips(item)) return;

  work += work_of_a_call;
  const nb::object facts = host_.reader.attr("read_tensor")(item.object);
  if (!facts[int{gradient}].is_none()) kept_.emplace_back(facts[int{gradient}]);
  const Tally before = path.tally;
  static const nb::handle grad = PyUnicode_InternFromString("grad"),
                          backward_hooks = PyUnicode_InternFromString("_backward_hooks");
  const Role role = nb::cast<bool>(facts[int{is_parameter}]) ? Role::parameters
                    : path.name.is(grad)                     ? Role::gradients
                    : is_in_an_optimizer(item.path)          ? Role::optimizer_state
                                                             : Role::other;
  const std::int64_t added = add_storages(item.path, nb::object(facts[int{own_storages}]), role),
                     viewed = nb::cast<std::int64_t>(facts[int{viewed_bytes}]);
  const Tally own = {.host_bytes = detail::bytes_of_a_tensor - shallow_bytes(item.object.ptr(), types.of(item.object)),
                     .tensors = 1,
                     .tensor_bytes = added,
                     .out_of_view = added - viewed};
  path.tally += own;
  path.sample = item.object;
  if (path.tally.tensors > 1) {
    const std::int64_t shown = std::min(added, viewed);
    last_read_[item.path] = {.host_bytes = own.host_bytes,
                             .tensors = 1,
                             .tensor_bytes = shown,
                             .device_bytes = path.tally.device_bytes > before.device_bytes ? shown : 0,
                             .device_padding = path.tally.device_bytes > before.device_bytes ? padding_of(shown) : 0,
                             .shared = path.tally.shared - before.shared};
  }
  (role == Role::parameters        ? parts.parameters
   : role == Role::gradients       ? parts.gradients
   : role == Role::optimizer_state ? parts.optimizer_state
                                   : parts.other_tensors) += added;
  if (nb::cast<bool>(facts[int{has_history}]) && with_history_.insert(item.object.ptr())) add_history();
  account_for(nb::object(facts[int{base}]));
  reach(item.path, {Edge::attribute, {}, {Reference::Kind::gradient, item.object, grad}},
        nb::object(facts[int{gradient}]));
  reach(item.path, {Edge::attribute, {}, {.name = backward_hooks}}, nb::object(facts[int{hooks}]));
  // An empty dictionary, which Python may have made only for us, is no part of a tensor's size.
  PyObject* attributes = dictionary_of(item.object.ptr());
  if (attributes && PyDict_GET_SIZE(attributes) == 0) blocks += visited_.insert(attributes);
  read_entries(item.path, {}, attributes);
  read_slots(item.path, item.object.ptr(), types.of(item.object));
}

void Walk::read_array(const Item& item) {
  if (skips(item)) return;
  work += work_of_a_call;
  const nb::object facts = host_.reader.attr("read_array")(item.object), tensor = facts[2];
  const std::int64_t added = add_storages(item.path, nb::object(facts[0]), Role::other),
                     viewed = nb::cast<std::int64_t>(facts[1]);
  const auto tally_of = [&](std::int64_t bytes) {
    return tensor.is_none() ? Tally{.arrays = 1, .array_bytes = bytes}
                            : Tally{.host_bytes = detail::bytes_of_a_tensor, .tensors = 1, .tensor_bytes = bytes};
  };
  Path& path = paths[item.path];
  path.tally += tally_of(added);
  path.tally.out_of_view += added - viewed;
  path.sample = item.object;
  last_read_[item.path] = tally_of(std::min(added, viewed));
  parts.other_tensors += added;
  account_for(tensor);
  for (const nb::handle each : host_.reader.attr("objects_in")(item.object)) reach(item.path, {}, each);
}

void Walk::read_node(PathId path, nb::handle saved, nb::handle context) {
  work += 2 * work_of_a_call;
  ++blocks;
  Tally own = {.objects = 1, .host_bytes = detail::bytes_of_a_node, .nodes = 1};
  for (const nb::handle each : saved) {
    account_for(nb::object(each[0]));
    own.tensor_bytes += add_storages(path, nb::object(each[1]), Role::saved_for_backward);
  }
  parts.saved_for_backward += own.tensor_bytes;
  paths[path].tally += own;
  if (!context.is_none()) read_entries(path, context.type(), dictionary_of(context.ptr()));
}

}  // namespace tally::python
