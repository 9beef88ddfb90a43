// Max pooling. It saves where each maximum was, and not its input.
#include "tally/engine/ops/index.h"
#include "tally/engine/ops/window.h"

namespace tally {
namespace detail {
namespace {

Tensor max_pool(const char* name, int rank, const Tensor& input, const PoolOptions& options) {
  const kernels::Window window = pooling_window(name, input, rank, options);
  const Dims sizes = with_spatial_sizes(input.sizes(), rank, window.output);
  const int lead = sizes.size() - rank;

  Op op(name, {&input});
  Tensor out = allocate(name, sizes, input);
  const Tensor indices = op.recording() ? allocate(name, sizes, DType::i64, input.device()) : Tensor();
  const Index planes = product(sizes, 0, lead);
  if (planes > 0) {
    const Tensor in = dense(name, input);
    launch(
        name, input.device(), &Backend::max_pool,
        kernels::MaxPool{in.dtype(), planes, window, address(out), static_cast<Index*>(address(indices)), address(in)});
  }
  op.save(0, indices);
  const Lookup lookup = Lookup::each({planes, product(input.sizes(), lead), 1}, product(sizes, lead));
  return op.finish(std::move(out), [lookup](Backward& pass) { gather_backward(pass, lookup); });
}

}  // namespace
}  // namespace detail

Tensor max_pool1d(const Tensor& input, const PoolOptions& options) {
  return detail::max_pool("max_pool1d", 1, input, options);
}
Tensor max_pool2d(const Tensor& input, const PoolOptions& options) {
  return detail::max_pool("max_pool2d", 2, input, options);
}
Tensor max_pool3d(const Tensor& input, const PoolOptions& options) {
  return detail::max_pool("max_pool3d", 3, input, options);
}

}  // namespace tally
