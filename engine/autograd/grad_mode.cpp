#include "tally/engine/autograd/grad_mode.h"

#include <utility>

namespace tally {
namespace {
constinit thread_local bool grad_enabled = true;
}

bool is_grad_enabled() { return grad_enabled; }
GradMode::GradMode(bool enabled) : outer_(std::exchange(grad_enabled, enabled)) {}
GradMode::~GradMode() { grad_enabled = outer_; }

}  // namespace tally
