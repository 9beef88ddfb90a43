// Passes what PyTorch's hooks hear to the ledger of each watch, with the Python line and the module.
#pragma once

#include <mutex>

#include "sites.h"
#include "tally/analysis/process/pytorch_hooks.h"
#include "tally/analysis/process/tensor_ledger.h"
#include "tally/engine/core/spin_lock.h"

namespace tally::python {

class Hearing final : public detail::PyTorchListener {
 public:
  // What this thread is doing.
  struct Activity {
    bool is_in_evaluation = false, is_in_backward = false;
  };
  static inline constinit thread_local Activity activity = {false, false};

  static Hearing& instance();

  // `work` must run no Python code: a thread that has the GIL may be waiting for this lock.
  void locked(const auto& work) noexcept {
    const detail::Unrecorded own;
    const std::lock_guard guard(lock_);
    try {
      work();
    } catch (const std::bad_alloc&) {
      ++missed;
    }
  }

  void allocated(std::uintptr_t address, const Request& request) noexcept override;
  void freed(std::uintptr_t address) noexcept override;
  void refused(const Request& request) noexcept override;
  void saved(std::uintptr_t address) noexcept override;
  void used(std::uintptr_t address) noexcept override;
  void released(std::uintptr_t address) noexcept override;

  // The lock guards these.
  std::vector<detail::TensorLedger*> ledgers;
  Sites sites;
  std::int64_t missed = 0;  // events, for want of memory
  int backwards = 0;        // that are running
  SiteId backward_site = 0, last_site = 0;

 private:
  detail::TensorLedger::Request placed(const Request& request);
  void tell(void (detail::TensorLedger::*event)(std::uintptr_t), std::uintptr_t address) noexcept;

  detail::SpinLock lock_;
};

}  // namespace tally::python
