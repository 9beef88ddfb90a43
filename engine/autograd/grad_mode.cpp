#include "tally/engine/autograd/grad_mode.h"

#include <utility>

namespace tally {

constinit thread_local bool detail::grad_enabled = true;

GradMode::GradMode(bool enabled) : outer_(std::exchange(detail::grad_enabled, enabled)) {}
GradMode::~GradMode() { detail::grad_enabled = outer_; }

}  // namespace tally
