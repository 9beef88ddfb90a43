#include "hearing.h"

#include <pthread.h>

#include "tally/analysis/process/meters.h"

namespace tally::python {

using detail::TensorLedger;

Hearing& Hearing::instance() {
  static Hearing& hearing = *new Hearing;  // tensors are freed until the very end
  [[maybe_unused]] static const int forks = pthread_atfork([] { hearing.lock_.lock(); }, [] { hearing.lock_.unlock(); },
                                                           [] {
                                                             hearing.backwards = activity.is_in_backward;
                                                             hearing.lock_.unlock();
                                                           });
  return hearing;
}

// PyTorch's own threads have no frames. One works for a backward, or else for the last operation.
TensorLedger::Request Hearing::placed(const Request& request) {
  static constinit thread_local bool runs_backwards = false;
  const Sites::Here here = sites.here(activity.is_in_evaluation);
  runs_backwards |= here.site == 0 && backwards > 0;
  const bool is_in_backward = activity.is_in_backward || (runs_backwards && backwards > 0);
  last_site = here.site != 0 ? here.site : is_in_backward ? backward_site : last_site;
  return {request.device, request.bytes,    last_site, here.module,
          is_in_backward, request.reserved, 0,         request.device != "cpu"};
}

void Hearing::allocated(std::uintptr_t address, const Request& request) noexcept {
  locked([&] {
    if (ledgers.empty()) return;  // Python may be gone
    const TensorLedger::Request whole = placed(request);
    for (TensorLedger* ledger : ledgers) ledger->allocated(address, whole);
  });
}

void Hearing::refused(const Request& request) noexcept {
  TensorLedger::Request whole = {request.device, request.bytes};
  locked([&] { whole = ledgers.empty() ? whole : placed(request); });  // there may be no room for a new stack
  if (request.device == "cpu") whole.cached = detail::read_heap().value_or(detail::HeapReading()).free;
  locked([&] {
    for (TensorLedger* ledger : ledgers) ledger->refused(whole);
  });
}

void Hearing::saved(std::uintptr_t address) noexcept {
  locked([&] {
    if (ledgers.empty()) return;
    const Sites::Here here = sites.here(activity.is_in_evaluation);
    for (TensorLedger* ledger : ledgers) ledger->saved(address, {here.site, here.module, activity.is_in_evaluation});
  });
}

void Hearing::tell(void (TensorLedger::*event)(std::uintptr_t), std::uintptr_t address) noexcept {
  locked([&] {
    for (TensorLedger* ledger : ledgers) (ledger->*event)(address);
  });
}

void Hearing::freed(std::uintptr_t address) noexcept { tell(&TensorLedger::freed, address); }
void Hearing::used(std::uintptr_t address) noexcept { tell(&TensorLedger::used, address); }
void Hearing::released(std::uintptr_t address) noexcept { tell(&TensorLedger::released, address); }

}  // namespace tally::python
