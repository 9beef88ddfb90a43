#pragma once

#include <functional>

#include "tally/engine/tensor/tensor.h"

namespace tally {
namespace detail {

class Pass;

// What a node keeps in place of a saved tensor's storage.
struct Packed : Callback {
  virtual Tensor unpack(Pass& pass) const = 0;
  std::string describe() const override { return label; }

  static constexpr const char* label = "Packed tensor";
  Device device;
  std::uint64_t storage_serial = 0;  // if unpacking gives that storage again, its version can be checked
};

// Packs what this thread's operations save, until the end of the scope. If `pack` gives null, the node keeps the value.
class Packer {
 public:
  explicit Packer(std::function<Ref<Packed>(const Tensor&)> function);
  ~Packer();
  Packer(const Packer&) = delete;
  Packer& operator=(const Packer&) = delete;

  std::function<Ref<Packed>(const Tensor&)> pack;

 private:
  const Packer* outer_;
};

// The value is built in place, so a report sees its handles as this object's, stored by a line of the pack hook.
template <class Pack, class Unpack>
struct PackedByUser final : Packed {
  PackedByUser(Pack& pack, Unpack hook, const Tensor& tensor) : value(pack(tensor)), unpack_hook(std::move(hook)) {}
  Tensor unpack(Pass& /*pass*/) const override { return unpack_hook(value); }

  std::decay_t<std::invoke_result_t<Pack&, const Tensor&>> value;
  Unpack unpack_hook;
};

}  // namespace detail

// Until the end of the scope, a tensor that this thread saves for backward is kept as pack(tensor), of any type.
// Backward gets it from unpack(packed). Both run under NoGrad, and only the innermost pair applies.
//
//   SavedTensorsHooks offload([](const Tensor& t) { return t.detach().to("cpu"); },
//                             [](const Tensor& t) { return t.to("cuda"); });
//
// As in PyTorch, the tensor comes with its history. To keep it without detach() is a cycle until its backward has run.
class [[nodiscard]] SavedTensorsHooks {
 public:
  template <std::invocable<const Tensor&> Pack, std::copy_constructible Unpack>
  SavedTensorsHooks(Pack pack, Unpack unpack)
      : packer_([pack, unpack](const Tensor& tensor) mutable {
          return make<detail::PackedByUser<Pack, Unpack>>(pack, unpack, tensor);
        }) {}

 private:
  detail::Packer packer_;
};

}  // namespace tally
