#pragma once

#include <string>
#include <string_view>

namespace tally::detail {

// A path such as "words::BPE::split", if the name is one of Rust's, as the C++ demangler leaves it. Otherwise the name.
std::string with_rust_names(std::string_view name);

}  // namespace tally::detail
