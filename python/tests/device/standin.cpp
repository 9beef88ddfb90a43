// A stand-in GPU for PyTorch. The CPU computes, but PyTorch takes it for a device: backward runs on a thread of its
// own, and the memory comes from a cache, in blocks of 512 bytes, that reports as CUDA's does. standin.py builds and
// loads it.
#include <ATen/EmptyTensor.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <ATen/native/CPUFallback.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/convolution.h>
#include <ATen/ops/convolution_backward.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/view_native.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <sys/mman.h>
#include <torch/library.h>
#include <unistd.h>

#include <cstdio>
#include <map>
#include <mutex>

// The Python half reads and sets these.
extern "C" {
std::int64_t standin_allocated = 0, standin_most_allocated = 0, standin_reserved = 0, standin_limit = 1L << 34;
}

namespace {

constexpr auto gpu = c10::DeviceType::PrivateUse1;

// A freed block serves only requests of its own size, so new sizes fragment the cache.
class DeviceCachingAllocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(std::size_t asked) override {
    void* data = asked > 0 ? take(static_cast<std::int64_t>((asked + 511) / 512 * 512)) : nullptr;
    return {data, data, release, {gpu, 0}};
  }
  void copy_data(void* to, const void* from, std::size_t bytes) const override { default_copy_data(to, from, bytes); }

  static void* take(std::int64_t bytes) {
    const std::lock_guard guard(lock);
    Header*& cached = cache()[bytes];
    if (!cached && standin_reserved + bytes > standin_limit) {
      c10::reportOutOfMemoryToProfiler(bytes, standin_allocated, standin_reserved, {gpu, 0});
      C10_THROW_ERROR(OutOfMemoryError, "the stand-in is out of memory");
    }
    Header* block = cached ? std::exchange(cached, cached->next) : new (reserve(bytes)) Header{bytes};
    standin_most_allocated = std::max(standin_most_allocated, standin_allocated += bytes);
    c10::reportMemoryUsageToProfiler(block + 1, bytes, standin_allocated, standin_reserved, {gpu, 0});
    return block + 1;
  }

 private:
  struct alignas(64) Header {
    std::int64_t bytes;
    Header* next = nullptr;
  };

  static void release(void* data) {
    if (!data) return;
    const std::lock_guard guard(lock);
    Header* block = static_cast<Header*>(data) - 1;
    standin_allocated -= block->bytes;
    block->next = std::exchange(cache()[block->bytes], block);
    c10::reportMemoryUsageToProfiler(data, -block->bytes, standin_allocated, standin_reserved, {gpu, 0});
  }

  // A file's pages are no part of the process's own memory, and neither are a GPU's.
  static void* reserve(std::int64_t bytes) {
    static char* next = [] {
      constexpr std::int64_t room = 1L << 35;
      std::FILE* file = std::tmpfile();
      TORCH_CHECK(file && ftruncate(fileno(file), room) == 0, "no room for the stand-in's memory");
      void* pages = mmap(nullptr, room, PROT_READ | PROT_WRITE, MAP_SHARED, fileno(file), 0);
      TORCH_CHECK(pages != MAP_FAILED && std::fclose(file) == 0, "no room for the stand-in's memory");
      return static_cast<char*>(pages);
    }();
    // CUDA's allocator has a record of each block on the host, to which no tensor points.
    static auto& records = *new std::map<void*, std::array<char, 160>>;
    records[next] = {};
    standin_reserved += bytes;
    return std::exchange(next, next + sizeof(Header) + bytes);
  }

  static std::map<std::int64_t, Header*>& cache() {
    static auto& by_size = *new std::map<std::int64_t, Header*>;
    return by_size;
  }
  static inline std::mutex lock;
} allocator;

struct Guard : c10::impl::NoOpDeviceGuardImpl<gpu> {
  c10::Device getDevice() const override { return c10::Device(gpu, 0); }
  c10::Device exchangeDevice(c10::Device) const override { return c10::Device(gpu, 0); }
  c10::Stream getStream(c10::Device) const noexcept override { return c10::Stream(c10::Stream::DEFAULT, getDevice()); }
  c10::Stream exchangeStream(c10::Stream s) const noexcept override { return s; }
  void record(void**, const c10::Stream&, c10::DeviceIndex, c10::EventFlag) const override {}
  void block(void*, const c10::Stream&) const override {}
};
C10_REGISTER_GUARD_IMPL(PrivateUse1, Guard);

struct Hooks : at::PrivateUse1HooksInterface {
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasPrimaryContext(c10::DeviceIndex) const override { return true; }
};
const bool registered = (c10::SetAllocator(gpu, &allocator), at::RegisterPrivateUse1HooksInterface(new Hooks), true);

using std::optional;
constexpr c10::DispatchKeySet keys(c10::DispatchKey::PrivateUse1);
at::Tensor empty(c10::IntArrayRef size, optional<at::ScalarType> dtype, optional<at::Layout>, optional<at::Device>,
                 optional<bool>, optional<at::MemoryFormat> format) {
  return at::detail::empty_generic(size, &allocator, keys, c10::dtype_or_default(dtype), format);
}
at::Tensor empty_strided(c10::IntArrayRef size, c10::IntArrayRef stride, optional<at::ScalarType> dtype,
                         optional<at::Layout>, optional<at::Device>, optional<bool>) {
  return at::detail::empty_strided_generic(size, stride, &allocator, keys, c10::dtype_or_default(dtype));
}
at::Tensor on_host(const at::Tensor& t) {
  return t.is_cpu() ? t : at::from_blob(t.data_ptr(), t.sizes(), t.strides(), at::TensorOptions(t.dtype()));
}
at::Tensor copy_from(const at::Tensor& from, const at::Tensor& to, bool) {
  return on_host(to).copy_(on_host(from)), to;
}
at::Tensor copy_and_resize(const at::Tensor& from, const at::Tensor& to) {
  if (to.sizes() != from.sizes()) {
    const at::Tensor fresh = empty(from.sizes(), to.scalar_type(), {}, {}, {}, {});
    to.unsafeGetTensorImpl()->set_storage_keep_dtype(fresh.storage());
    to.unsafeGetTensorImpl()->set_sizes_contiguous(from.sizes());
  }
  return copy_from(from, to, false);
}
at::Tensor on_device(const at::Tensor& t) { return t.defined() ? t.to(c10::Device(gpu, 0)) : t; }
at::Tensor convolve(const at::Tensor& input, const at::Tensor& weight, const optional<at::Tensor>& bias,
                    c10::IntArrayRef stride, c10::IntArrayRef padding, c10::IntArrayRef dilation, bool transposed,
                    c10::IntArrayRef output_padding, int64_t groups) {
  return on_device(at::convolution(on_host(input), on_host(weight), bias && bias->defined() ? on_host(*bias) : bias,
                                   stride, padding, dilation, transposed, output_padding, groups));
}
std::tuple<at::Tensor, at::Tensor, at::Tensor> convolve_backward(const at::Tensor& gradient, const at::Tensor& input,
                                                                 const at::Tensor& weight, c10::IntArrayRef stride,
                                                                 c10::IntArrayRef padding, c10::IntArrayRef dilation,
                                                                 bool transposed, c10::IntArrayRef output_padding,
                                                                 int64_t groups, std::array<bool, 3> wanted) {
  const auto [a, b, c] = at::convolution_backward(on_host(gradient), on_host(input), on_host(weight),
                                                  c10::IntArrayRef(gradient.sizes().data() + 1, 1), stride, padding,
                                                  dilation, transposed, output_padding, groups, wanted);
  return {on_device(a), on_device(b), on_device(c)};
}
void fallback(const c10::OperatorHandle& op, torch::jit::Stack* stack) { at::native::cpu_fallback(op, stack); }

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("empty.memory_format", empty);
  m.impl("empty_strided", empty_strided);
  m.impl("_copy_from", copy_from);
  m.impl("_copy_from_and_resize", copy_and_resize);
  m.impl("as_strided", at::native::as_strided_tensorimpl);
  m.impl("convolution_overrideable", convolve);
  m.impl("convolution_backward_overrideable", convolve_backward);
  m.impl("view", at::native::view);
  m.impl("_reshape_alias", at::native::_reshape_alias);
}
TORCH_LIBRARY_IMPL(_, PrivateUse1, m) { m.fallback(torch::CppFunction::makeFromBoxedFunction<&fallback>()); }
}  // namespace

// As torch.cuda.caching_allocator_alloc: memory that no tensor has.
extern "C" void* standin_take(std::int64_t bytes) { return DeviceCachingAllocator::take(bytes); }
