// A step that accumulates gradients runs its optimizer only now and then, and needs the most memory when it does.
#pragma once

#include <functional>

#include "tally/engine/memory/device.h"

namespace tally::detail {

// Calls `step` once, and again for as long as gradients on `device` pile up for an update that has not yet come.
void run_until_updated(const std::function<void()>& step, Device device);

}  // namespace tally::detail
