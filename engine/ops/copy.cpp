// Copies: into a new tensor, over an old one, and side by side.
#include "tally/engine/ops/map.h"
#include "tally/engine/ops/ops.h"
#include "tally/engine/tensor/checks.h"

namespace tally {
namespace {

using detail::Backward;
using detail::fail;
using detail::impl;
using detail::Op;

Tensor copied(const char* name, const Tensor& source, Device device, DType dtype) {
  Op op(name, {&source});
  return op.finish(detail::copy_of(name, source, dtype, device),
                   [](Backward& pass) { pass.give(0, pass.take_grad()); });
}

const Tensor& overwrite(const char* name, const Tensor& target, Operand value) {
  const Tensor& source = detail::Access::tensor(value);
  Op op(name, {&target, &source});
  op.check_writable(target);
  const auto node = op.node_for([](Backward& pass) { pass.give(1, pass.take_grad()); });
  if (detail::is_number(value)) {
    detail::cast(name, value, target.dtype());
    detail::launch_map(name, kernels::Formula::identity, target, {&value});
  } else {
    if (!detail::broadcasts_to(impl(source, name).layout.sizes, target.sizes())) {
      fail(name, "expected a source that broadcasts to {}, got {}", target.sizes(), source.sizes());
    }
    const bool overlaps = detail::shares_memory(target, source);
    detail::copy_elements(name, target, overlaps ? source.detach().clone() : source);
  }
  op.wrote(target);
  if (node) op.attach(node, {&target, 1});
  return target;
}

// Lays the parts along `dim` of a new tensor. Stacked parts lack that dimension, and take one place each.
Tensor joined(const char* name, const Tensors& parts, std::int64_t dim, bool stacked) {
  if (parts.empty()) fail(name, "expected at least one tensor, got none");
  const Dims& first = impl(parts[0], name).layout.sizes;
  if (first.empty() && !stacked) fail(name, "expected tensors with a dimension, got a scalar");
  const int along = detail::wrap_dim(name, dim, first.size() + (stacked ? 1 : 0));
  Dims sizes = first;
  if (stacked) sizes.insert(along, 0);
  sizes[along] = 0;
  DType dtype = parts[0].dtype();
  detail::Vector<std::int64_t> starts = {0};
  for (const Tensor& part : parts) {
    detail::check_same_device(name, parts[0], part);
    Dims others = part.sizes();
    if (!stacked && others.size() == first.size()) others[along] = first[along];
    if (others != first) {
      fail(name, "expected shapes that agree{}, got {} and {}",
           stacked ? "" : fmt::format(" outside dimension {}", along), first, part.sizes());
    }
    dtype = detail::promote_types(dtype, part.dtype());
    starts.push_back(sizes[along] += stacked ? 1 : part.size(along));
    detail::check_shape(name, sizes);
  }
  const auto share_of = [along, stacked, starts = std::move(starts)](const Tensor& whole, std::size_t i) {
    return stacked ? whole.select(along, starts[i]) : whole.slice(along, starts[i], starts[i + 1]);
  };

  Op op(name, parts);
  Tensor result = detail::allocate(name, sizes, dtype, parts[0].device());
  for (std::size_t i = 0; i < parts.size(); ++i) detail::copy_elements(name, share_of(result, i), parts[i]);
  return op.finish(std::move(result), [share_of](Backward& pass) {
    for (std::size_t i = 0; i < pass.node().inputs.size(); ++i) {
      if (pass.wants(i)) pass.give(i, share_of(pass.grad(), i));
    }
  });
}

}  // namespace

Tensor Tensor::clone() const {
  const detail::TensorImpl& self = impl(*this, "clone");
  return copied("clone", *this, self.device(), self.dtype);
}
Tensor Tensor::contiguous() const { return impl(*this, "contiguous").layout.is_dense() ? *this : clone(); }
Tensor Tensor::to(DType dtype) const { return to(impl(*this, "to").device(), dtype); }
Tensor Tensor::to(Device device) const { return to(device, impl(*this, "to").dtype); }

Tensor Tensor::to(Device device, DType dtype) const {
  const detail::TensorImpl& self = impl(*this, "to");
  return self.device() == device && self.dtype == dtype ? *this : copied("to", *this, device, dtype);
}

Tensor Tensor::repeat(const Dims& counts) const {
  Dims shape = impl(*this, "repeat").layout.sizes;
  if (counts.size() < shape.size() || std::ranges::any_of(counts, [](std::int64_t count) { return count < 0; })) {
    fail("repeat", "expected a count of 0 or more for each dimension of {}, got {}", shape, counts);
  }
  while (shape.size() < counts.size()) shape.insert(0, 1);
  Tensor result = *this;
  for (int d = shape.size() - 1; d >= 0; --d) {
    if (counts[d] == 1) continue;
    const Dims copies = {detail::product(shape, 0, d), counts[d], detail::product(shape, d)};
    detail::check_shape("repeat", {shape[d], counts[d]});
    shape[d] *= counts[d];
    detail::check_shape("repeat", shape);
    result = result.reshape({copies[0], 1, copies[2]}).expand(copies).clone();
  }
  return detail::unviewed((result.is_same(*this) ? clone() : result).view(shape));
}

Tensor Tensor::copy_(const Tensor& source) const { return overwrite("copy_", *this, source); }
Tensor Tensor::fill_(Operand value) const { return overwrite("fill_", *this, std::move(value)); }
Tensor Tensor::zero_() const { return overwrite("zero_", *this, 0); }

Tensor Tensor::uniform_(double low, double high) const {
  detail::check_floating("uniform_", *this);
  if (!(low <= high)) fail("uniform_", "expected low at most high, got {} and {}", low, high);
  return overwrite("uniform_", *this, rand(sizes(), options()) * (high - low) + low);
}

Tensor Tensor::normal_(double mean, double std) const {
  detail::check_floating("normal_", *this);
  if (!(std >= 0)) fail("normal_", "expected a std of 0 or more, got {}", std);
  return overwrite("normal_", *this, randn(sizes(), options()) * std + mean);
}

Tensor cat(const Tensors& parts, std::int64_t dim) { return joined("cat", parts, dim, false); }
Tensor stack(const Tensors& parts, std::int64_t dim) { return joined("stack", parts, dim, true); }

}  // namespace tally
