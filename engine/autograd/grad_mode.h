#pragma once

namespace tally {

namespace detail {
[[gnu::tls_model("initial-exec")]] extern constinit thread_local bool grad_enabled;
}

// Whether this thread's operations are recorded. Each new thread starts with it on.
inline bool is_grad_enabled() { return detail::grad_enabled; }

// Sets this thread's grad mode until the end of the scope.
class [[nodiscard]] GradMode {
 public:
  explicit GradMode(bool enabled);
  ~GradMode();
  GradMode(const GradMode&) = delete;
  GradMode& operator=(const GradMode&) = delete;

 private:
  bool outer_;
};

struct [[nodiscard]] NoGrad : GradMode {
  NoGrad() : GradMode(false) {}
};

struct [[nodiscard]] EnableGrad : GradMode {
  EnableGrad() : GradMode(true) {}
};

}  // namespace tally
