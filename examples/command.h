// What the examples' commands share: reading their arguments, and ending with a message.
#pragma once

#include <functional>
#include <iostream>
#include <set>
#include <stdexcept>
#include <string>
#include <vector>

namespace tally::examples {

struct UsageError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct Arguments {
  std::set<std::string> flags;    // they may stand anywhere
  std::string weights;            // the first word, unless --small takes its place
  std::vector<std::string> rest;  // the words after that
};

// Returns the exit status: 0 if memory stayed flat, 1 if `grows` says that it grew, and 2 after an error.
inline int run_command(const std::vector<std::string>& words, const std::string& usage,
                       const std::set<std::string>& flags, const std::function<bool(const Arguments&)>& grows) try {
  Arguments arguments;
  for (const std::string& word : words) {
    if (word == "--help" || word == "-h") {
      std::cout << usage << '\n';
      return 0;
    }
    if (flags.contains(word)) {
      arguments.flags.insert(word);
    } else if (word.starts_with("--")) {
      throw UsageError("unknown flag " + word);
    } else {
      arguments.rest.push_back(word);
    }
  }
  if (!arguments.flags.contains("--small")) {
    if (arguments.rest.empty()) throw UsageError("expected a file of weights, or --small");
    arguments.weights = arguments.rest.front();
    arguments.rest.erase(arguments.rest.begin());
  }
  return grows(arguments) ? 1 : 0;
} catch (const UsageError& error) {
  std::cerr << error.what() << '\n' << usage << '\n';
  return 2;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}

}  // namespace tally::examples
