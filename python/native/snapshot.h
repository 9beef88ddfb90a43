#pragma once

#include <string>
#include <vector>

namespace tally::python {

// `tallygrad snapshot`, given the words after `snapshot`. Prints through C's streams, and returns the exit code.
int snapshot_main(const std::vector<std::string>& arguments);

}  // namespace tally::python
