// Hears PyTorch's allocators and autograd, with no link to libtorch. Each hook only calls the original, and tells.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace tally::detail {

// Events come on any thread, with or without Python's lock. It must outlive every thread.
class PyTorchListener {
 public:
  struct Request {
    std::string_view device;
    std::int64_t bytes = 0;
    std::int64_t reserved = 0;  // 0 on the CPU, which has no cache
  };
  virtual void allocated(std::uintptr_t address, const Request& request) noexcept = 0;
  virtual void freed(std::uintptr_t address) noexcept = 0;
  virtual void refused(const Request& request) noexcept = 0;
  virtual void saved(std::uintptr_t address) noexcept = 0;
  virtual void used(std::uintptr_t address) noexcept = 0;
  virtual void released(std::uintptr_t address) noexcept = 0;

 protected:
  ~PyTorchListener() = default;
};

// Call it again when more libraries may have been loaded, and never on two threads at once.
void hook_pytorch(PyTorchListener& listener);

// What the hooks call a device that Python calls so. They know only the commonest types by name.
std::string ledger_name_of(std::string_view device);

// One tensor, as Python describes it.
struct KnownTensor {
  std::uintptr_t tensor, storage, data;  // its TensorImpl, its StorageImpl, and that one's memory
};
// Autograd is heard only once a tensor has shown that we can find its memory. Returns whether it will be.
bool hear_autograd(const KnownTensor& known);
// The memory of a TensorImpl or a StorageImpl, or 0 if it has none or autograd is not heard.
std::uintptr_t data_of_tensor(std::uintptr_t tensor);
std::uintptr_t data_of_storage(std::uintptr_t storage);

}  // namespace tally::detail
