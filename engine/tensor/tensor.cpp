// A tensor's properties and values.
#include <algorithm>
#include <limits>

#include "tally/engine/tensor/impl.h"
#include "tally/kernels/scalar.h"

namespace tally {

using detail::impl;

int Tensor::dim() const { return impl(*this, "dim").layout.sizes.size(); }
Dims Tensor::sizes() const { return impl(*this, "sizes").layout.sizes; }
Dims Tensor::strides() const { return impl(*this, "strides").layout.strides; }
std::int64_t Tensor::numel() const { return detail::product(impl(*this, "numel").layout.sizes); }
DType Tensor::dtype() const { return impl(*this, "dtype").dtype; }
Device Tensor::device() const { return impl(*this, "device").device(); }
bool Tensor::is_contiguous() const { return impl(*this, "is_contiguous").layout.is_dense(); }

std::int64_t Tensor::size(std::int64_t dim) const {
  const Dims& all = impl(*this, "size").layout.sizes;
  if (all.empty()) detail::fail("size", "expected a tensor with a dimension {}, got a scalar", dim);
  return all[detail::wrap_dim("size", dim, all.size())];
}

void Tensor::read(const char* operation, DType dtype, void* out, std::int64_t count) const {
  const detail::TensorImpl& self = impl(*this, operation);
  if (numel() != count) detail::fail(operation, "expected a tensor of one element, got shape {}", self.layout.sizes);
  if (count == 0) return;
  const bool ready = self.dtype == dtype && self.layout.is_dense();
  const Tensor source = ready ? *this : detail::copy_of(operation, *this, dtype, self.device());
  if (self.device().type() == DeviceType::meta) {
    // No values: a loop that logs its loss or feeds back a token runs unchanged on NaN and 0.
    kernels::dispatch(dtype, [&]<class T>(T zero) {
      const T nan = std::numeric_limits<T>::quiet_NaN();  // 0 for an integer type
      std::fill_n(static_cast<T*>(out), count, is_floating_point(self.dtype) ? nan : zero);
    });
  }
  detail::with_backend(operation, detail::runtime(self.device()), [&](kernels::Backend& backend) {
    backend.download(out, detail::address(source), count * element_size(dtype));
  });
}

}  // namespace tally
