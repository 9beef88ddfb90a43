// Each device's allocator and back end, made on first use and never destroyed, so that static tensors can outlive main.
#pragma once

#include <cstddef>

#include "tally/engine/core/fail.h"
#include "tally/engine/memory/allocator.h"
#include "tally/engine/memory/device.h"
#include "tally/kernels/backend.h"

namespace tally::detail {

using kernels::Backend;

struct Runtime {
  Device device;
  CachingAllocator allocator;
  kernels::Backend* backend;                    // null on meta, which does no arithmetic
  std::function<void()> after_allocation = {};  // for will_it_fit(), which looks at the moment of the peak

  // Throws OutOfMemory in the name of `operation`.
  Block* allocate(const char* operation, std::size_t bytes);
};

Runtime& runtime(Device device);

// Gives a device that has not been used yet a driver and a back end, which must never be destroyed. For tests.
void install_runtime(Device device, kernels::Driver& driver, kernels::Backend& backend);

// One kernel's scratch memory.
class Workspace final : public kernels::Scratch {
 public:
  Workspace(const char* operation, Runtime& runtime) : operation_(operation), runtime_(runtime) {}
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;
  ~Workspace() {
    for (Block* block : blocks_) runtime_.allocator.free(block);
  }

  void* try_take(std::size_t bytes) override;
  void* take(std::size_t bytes) override;
  void give_back(void* data) override;

 private:
  void* keep(Block* block);

  const char* operation_;
  Runtime& runtime_;
  Vector<Block*> blocks_;
};

// Calls `use` with the device's back end, if it has one, and words any failure as `operation`'s.
template <class Use>
void with_backend(const char* operation, Runtime& runtime, Use&& use) {
  try {
    if (runtime.backend) use(*runtime.backend);
  } catch (const kernels::Failure& failure) {
    fail(operation, "{}", failure.what());
  }
}

// Runs one kernel: launch("sum", device, &Backend::sum, kernels::Sum{...}).
template <class Kernel, class... Args>
void launch(const char* operation, Device device, Kernel kernel, const Args&... args) {
  Runtime& target = runtime(device);
  Workspace workspace(operation, target);
  with_backend(operation, target, [&](kernels::Backend& backend) { (backend.*kernel)(workspace, args...); });
}

}  // namespace tally::detail
