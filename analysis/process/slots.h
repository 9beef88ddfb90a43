// Redirects calls from one shared library to another, by rewriting the slots that the dynamic linker fills.
#pragma once

#include <set>
#include <span>
#include <string>

namespace tally::detail {

struct Redirection {
  const char* symbol;
  void* replacement;
  void** original;  // set before the first slot is rewritten
};

// Slots are never put back, and a library that has one is never unloaded, so a replacement must stay callable for good.
class Slots {
 public:
  explicit Slots(std::span<Redirection> redirections) : redirections_(redirections) {}
  // In the libraries that have been loaded since the last call. It is quick if there are none.
  void redirect();

 private:
  std::span<Redirection> redirections_;
  std::set<std::string> libraries_;
  unsigned long long loads_ = 0;
};

}  // namespace tally::detail
