#include "tally/engine/memory/cuda_loader.h"

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <string>

#include "tally/engine/core/library_counts.h"
#include "tally/engine/memory/cuda.h"
#include "tally/engine/memory/runtime.h"

namespace tally {
namespace detail {
namespace {

constinit kernels::cuda::Settings gpu_settings;

struct FoundGpus {
  const kernels::cuda::Module* module = nullptr;
  int count = 0;
  std::string why_none;
};

FoundGpus no_gpus(std::string why) { return {nullptr, 0, std::move(why)}; }

std::string module_path() {
  Dl_info self = {};
  const std::string library = dladdr(&gpu_settings, &self) != 0 ? self.dli_fname : "";
  return library.substr(0, library.rfind('/') + 1) + TALLY_CUDA_MODULE;
}

// The driver is looked for first, since without it the module would load NVIDIA's libraries for nothing.
FoundGpus find_gpus() {
  if (!dlopen("libcuda.so.1", RTLD_LAZY)) return no_gpus(text("there is no NVIDIA driver ({})", dlerror()));
  const std::string path = module_path();
  if (access(path.c_str(), F_OK) != 0) {
    return no_gpus(text("the CUDA back end, {}, is missing; build with -DTALLY_CUDA=ON", path));
  }
  void* library = dlopen(path.c_str(), RTLD_NOW);
  const void* symbol = library ? dlsym(library, kernels::cuda::module_symbol) : nullptr;
  if (!symbol) return no_gpus(text("the CUDA back end does not load ({})", dlerror()));
  const auto* module = static_cast<const kernels::cuda::Module*>(symbol);
  try {
    return {module, std::min(module->device_count(), Device::max_count), "the driver lists none"};
  } catch (const kernels::Failure& failure) {
    return no_gpus(text("CUDA does not start: {}", failure.what()));
  }
}

const FoundGpus& found_gpus() {
  static const auto* const found = new FoundGpus(find_gpus());  // static destructors may still ask
  return *found;
}

}  // namespace

kernels::cuda::OpenDevice open_gpu(Device device) {
  const FoundGpus& found = found_gpus();
  if (found.count == 0) fail("Device", "expected a GPU for {}, got none: {}", device, found.why_none);
  if (device.index() >= found.count) {
    fail("Device", "expected a GPU from cuda:0 to cuda:{}, got {}", found.count - 1, device);
  }
  try {
    return found.module->open(device.index(), gpu_settings, library_counts());
  } catch (const kernels::Failure& failure) {
    fail("Device", "{}, while opening the GPU {}", failure.what(), device);
  }
}

kernels::cuda::Settings& cuda_settings() { return gpu_settings; }

}  // namespace detail

int cuda::device_count() { return detail::found_gpus().count; }
void cuda::set_benchmark(bool enabled) { detail::gpu_settings.benchmark = enabled; }
bool cuda::benchmark() { return detail::gpu_settings.benchmark; }
void cuda::set_allow_tf32(bool allowed) { detail::gpu_settings.allow_tf32 = allowed; }
bool cuda::allow_tf32() { return detail::gpu_settings.allow_tf32; }

cuda::MemoryInfo cuda::mem_get_info(Device device) {
  if (device.type() != DeviceType::cuda) detail::fail("mem_get_info", "expected a cuda device, got {}", device);
  kernels::MemoryInfo info;
  detail::with_backend("mem_get_info", detail::runtime(device),
                       [&](kernels::Backend& backend) { info = backend.memory_info(); });
  return {static_cast<std::int64_t>(info.free), static_cast<std::int64_t>(info.total)};
}

}  // namespace tally
