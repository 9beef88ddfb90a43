#include "tally/analysis/collect/survivors.h"

#include <algorithm>
#include <typeinfo>

#include "tally/analysis/collect/notes.h"
#include "tally/engine/tensor/impl.h"

namespace tally::detail {
namespace {

Survivor::Shape shape_of(const void* type, DType dtype, const Dims& sizes) {
  constexpr int last = std::tuple_size_v<Survivor::Shape> - 1;
  Survivor::Shape shape = {reinterpret_cast<std::intptr_t>(type) + static_cast<int>(dtype) * (Dims::capacity + 1) +
                           sizes.size()};
  for (int i = 0; i < sizes.size(); ++i) shape[std::min(i + 1, last)] += sizes[i];
  return shape;
}

}  // namespace

Survivor as_survivor(const Object& object) {
  Survivor survivor = {.id = object.serial(), .site = birthplace(object)};
  if (object.kind() == ObjectKind::tensor) {
    const auto& tensor = static_cast<const TensorImpl&>(object);
    survivor.kind = FamilyKind::tensor;
    survivor.is_plain = !tensor.edge.node;
    survivor.shape = shape_of(nullptr, tensor.dtype, tensor.layout.sizes);
  } else if (object.kind() == ObjectKind::storage) {
    survivor.kind = FamilyKind::storage;
    survivor.shape[0] = survivor.bytes = static_cast<std::int64_t>(static_cast<const Storage&>(object).owned_bytes());
  } else if (object.kind() == ObjectKind::node && !static_cast<const Node&>(object).is_leaf()) {
    const auto& node = static_cast<const Node&>(object);
    const Signature output = node.outputs.size() > 0 ? node.outputs[0] : Signature();
    survivor.kind = FamilyKind::node;
    survivor.shape = shape_of(node.name, output.dtype, output.sizes);
  } else {
    survivor.shape[0] = reinterpret_cast<std::intptr_t>(&typeid(object));
  }
  return survivor;
}

void find_survivors(std::uint64_t after, std::uint64_t last, Vector<Survivor>& found) {
  found.clear();
  std::vector<std::uint64_t> plain_storages;
  {
    const std::lock_guard guard(elements_lock);
    Registry::for_each([&](const Object& object) {
      if (object.serial() <= after) return false;
      if (object.serial() > last || object.use_count() == 0) return true;
      if (found.emplace_back(as_survivor(object)).is_plain)
        plain_storages.push_back(static_cast<const TensorImpl&>(object).storage->owner().serial());
      return true;
    });
  }
  std::ranges::reverse(found);
  for (const std::uint64_t serial : plain_storages) {
    const auto storage = std::ranges::lower_bound(found, serial, {}, &Survivor::id);
    if (storage != found.end() && storage->id == serial) storage->is_plain = true;
  }
}

}  // namespace tally::detail
