#include "tally/engine/autograd/saved.h"

#include "tally/engine/autograd/grad_mode.h"

namespace tally::detail {

constinit thread_local const Packer* active_packer = nullptr;

Packer::Packer(std::function<Ref<Packed>(const Tensor&)> function)
    : pack(std::move(function)), outer_(std::exchange(active_packer, this)) {}
Packer::~Packer() { active_packer = outer_; }

void pack(Saved& kept, const Tensor& value) {
  const Packer* packer = active_packer;
  if (!packer || !packer->pack) return;
  const Packer none(nullptr);  // or a hook that records operations would call itself
  const NoGrad no_grad;
  kept.packed = packer->pack(value);
  if (!kept.packed) return;
  kept.packed->device = kept.storage->device();
  kept.packed->storage_serial = kept.storage->serial();
  kept.storage.reset();
}

Saved unpacked(Saved kept, Pass& pass) {
  if (!kept.packed) return kept;
  const NoGrad no_grad;
  Tensor value = kept.packed->unpack(pass);
  const Signature got = impl(value, "unpack").signature();
  if (got.sizes != kept.layout.sizes || got.dtype != kept.dtype || got.device != kept.packed->device) {
    fail("unpack", "expected a tensor like the one that was saved, {}{} on {}, got {}{} on {}", kept.dtype,
         kept.layout.sizes, kept.packed->device, got.dtype, got.sizes, got.device);
  }
  if (kept.layout.is_dense()) value = dense("unpack", value);  // a derivative may rely on that
  kept.storage = impl(value).storage;
  kept.layout = impl(value).layout;
  if (kept.storage->serial() != kept.packed->storage_serial) kept.version = kept.storage->version;
  return kept;
}

}  // namespace tally::detail
