#include "tally/engine/tensor/checks.h"

#include "tally/engine/tensor/impl.h"

namespace tally::detail {

void check_floating(const char* operation, const Tensor& tensor) {
  const DType dtype = impl(tensor, operation).dtype;
  if (!is_floating_point(dtype)) fail(operation, "expected an f32 or f64 tensor, got {}", dtype);
}

void check_same_device(const char* operation, const Tensor& a, const Tensor& b) {
  const Device first = impl(a, operation).device(), second = impl(b, operation).device();
  if (first != second) fail(operation, "expected tensors on one device, got {} and {}", first, second);
}

void check_alike(const char* operation, const Tensor& first, std::initializer_list<const Tensor*> others) {
  check_floating(operation, first);
  for (const Tensor* other : others) {
    if (!other->defined()) continue;
    check_same_device(operation, first, *other);
    if (other->dtype() != first.dtype()) {
      fail(operation, "expected tensors of one type, got {} and {}", first.dtype(), other->dtype());
    }
  }
}

void check_sizes(const char* operation, const char* what, const Tensor& tensor, const Dims& expected) {
  if (tensor.defined() && shape(tensor) != expected) {
    fail(operation, "expected {} of shape {}, got {}", what, expected, shape(tensor));
  }
}

}  // namespace tally::detail
