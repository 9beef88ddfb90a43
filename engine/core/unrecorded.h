// Keeps tallygrad's own memory out of the record of the heap that a growth check makes.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

namespace tally::detail {

// What the heap's hooks pass over on one thread.
enum class PassedOver : std::uint8_t {
  nothing,
  allocations,  // for work that may free a block of the user's
  all,
};
// The hooks read it inside malloc, and a thread's first use of dynamic TLS would call malloc.
[[gnu::tls_model("initial-exec")]] extern constinit thread_local PassedOver passed_over;

class Unrecorded {
 public:
  explicit Unrecorded(PassedOver what = PassedOver::allocations)
      : before_(std::exchange(passed_over, std::max(passed_over, what))) {
    keep_order();
  }
  ~Unrecorded() {
    keep_order();
    passed_over = before_;
  }
  Unrecorded(const Unrecorded&) = delete;
  Unrecorded& operator=(const Unrecorded&) = delete;

  PassedOver before() const { return before_; }

 private:
  // The compiler knows that malloc reads no variable of ours, and would leave the writes out.
  static void keep_order() { asm volatile("" ::: "memory"); }

  PassedOver before_;
};

}  // namespace tally::detail
