#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "tally/nn/module.h"

namespace tally::detail {

enum class Member : std::uint8_t { parameter, buffer };

// Calls `on_tensor` for each defined tensor in and below `root`, with its dotted name, and `on_module` for each module
// below `root`, children first.
void walk(nn::Module& root, const std::function<void(Member, const std::string&, Tensor&)>& on_tensor,
          const std::function<void(nn::Module&)>& on_module = {});

}  // namespace tally::detail
