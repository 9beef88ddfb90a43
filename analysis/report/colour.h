#pragma once

#include <iosfwd>
#include <string>

namespace tally::detail {

// A report with its verdict and its guilty lines in colour, if it is for a terminal and NO_COLOR is not set.
std::string coloured(const std::string& text, int descriptor);
std::ostream& print_coloured(std::ostream& out, const std::string& text);

}  // namespace tally::detail
