#include "tally/engine/tensor/impl.h"

namespace tally::detail {
namespace {

// Moves dense bytes between two devices.
void transfer(const char* operation, const Tensor& to, const Tensor& from) {
  const std::size_t bytes = to.numel() * element_size(to.dtype());
  if (to.device().type() == DeviceType::meta) return;
  if (from.device().type() == DeviceType::meta) {
    fail(operation, "expected a tensor with values to copy to {}, got one on meta", to.device());
  }
  const bool to_host = to.device().type() == DeviceType::cpu;
  with_backend(operation, runtime((to_host ? from : to).device()), [&](kernels::Backend& backend) {
    if (to_host) return backend.download(address(to), address(from), bytes);
    if (from.device().type() == DeviceType::cpu) return backend.upload(address(to), address(from), bytes);
    backend.copy_from(address(to), *runtime(from.device()).backend, address(from), bytes);
  });
}

}  // namespace

constinit SpinLock elements_lock;

Tensor TensorImpl::exchange_grad(Tensor fresh) noexcept {
  if (grad.defined()) impl(grad).is_gradient.store(false, std::memory_order_relaxed);
  if (fresh.defined()) impl(fresh).is_gradient.store(true, std::memory_order_relaxed);
  training.gradients_summed.store(fresh.defined() ? training.gradients_summed + 1 : 0, std::memory_order_relaxed);
  return std::exchange(grad, std::move(fresh));
}

void TensorImpl::list_edges(EdgeVisitor& visit) const {
  visit(storage, "data");
  visit(edge.node, "history");
  visit(grad.ref(), "grad");
  visit(frozen, "history");
}

std::string TensorImpl::describe() const { return text("Tensor {}{}", dtype, layout.sizes); }

[[gnu::flatten]] Tensor allocate(const char* operation, const Dims& sizes, DType dtype, Device device) {
  check_shape(operation, sizes);
  auto storage = make<Storage>(operation, device, product(sizes) * element_size(dtype));
  return Access::wrap(make<TensorImpl>(std::move(storage), Layout::dense(sizes), dtype));
}

Tensor alias(const Tensor& tensor, const Layout& layout) {
  return Access::wrap(make<TensorImpl>(impl(tensor).storage, layout, impl(tensor).dtype));
}

Tensor view_of(const Tensor& base, const Layout& layout) {
  const TensorImpl& from = impl(base);
  Tensor result = alias(base, layout);
  ViewOrigin& origin = impl(result).view;
  origin =
      from.view.is_view ? from.view : ViewOrigin{.is_view = true, .recorded_writes = from.storage->recorded_writes};
  origin.base_requires_grad |= static_cast<bool>(from.edge.node);
  return result;
}

bool is_reusable(const Tensor& tensor) {
  const TensorImpl& self = impl(tensor);
  return self.use_count() == 1 && self.storage.use_count() == 1 && self.layout.is_dense() &&
         self.storage->owned_bytes() == product(self.layout.sizes) * element_size(self.dtype);
}

void copy_elements(const char* operation, const Tensor& to, const Tensor& from) {
  const TensorImpl &out = impl(to), &in = impl(from);
  const Dims& sizes = out.layout.sizes;
  if (product(sizes) == 0) return;
  if (out.device() != in.device()) {
    const bool alike = out.layout.is_dense() && out.dtype == in.dtype && sizes == in.layout.sizes;
    const Tensor arrived = alike ? to : allocate(operation, in.layout.sizes, in.dtype, out.device());
    transfer(operation, arrived, dense(operation, from));
    if (!alike) copy_elements(operation, to, arrived);
    return;
  }
  const Dims strides = broadcast_strides(in.layout, sizes);
  launch(operation, out.device(), &kernels::Backend::convert,
         kernels::Convert{out.dtype,
                          in.dtype,
                          sizes.size(),
                          sizes.begin(),
                          out.data(),
                          out.layout.strides.begin(),
                          {in.data(), strides.begin()}});
}

Tensor copy_of(const char* operation, const Tensor& tensor, DType dtype, Device device) {
  Tensor result = allocate(operation, shape(tensor), dtype, device);
  copy_elements(operation, result, tensor);
  return result;
}

Tensor dense(const char* operation, const Tensor& tensor) {
  if (!tensor.defined() || impl(tensor).layout.is_dense()) return tensor;
  return copy_of(operation, tensor, tensor.dtype(), tensor.device());
}

void replace_elements(const Tensor& leaf, const Tensor& elements) {
  TensorImpl& self = impl(leaf);
  const std::lock_guard guard(elements_lock);
  self.storage = impl(elements).storage;
  self.layout = impl(elements).layout;
  self.dtype = impl(elements).dtype;
  self.view = {};
  if (self.edge.node) self.edge.node->outputs[0] = self.signature();
}

}  // namespace tally::detail
