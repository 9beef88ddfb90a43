// The back end's one instance.
#include <cstring>

#include "tally/kernels/cpu/cpu_backend.h"

namespace tally::kernels::cpu {

Backend& backend() {
  static union Immortal {
    CpuBackend instance;
    Immortal() : instance() {}
    ~Immortal() {}
  } immortal;
  return immortal.instance;
}

void CpuBackend::upload(void* device, const void* host, std::size_t bytes) {
  if (bytes > 0) std::memcpy(device, host, bytes);
}

void CpuBackend::download(void* host, const void* device, std::size_t bytes) { upload(host, device, bytes); }

}  // namespace tally::kernels::cpu
