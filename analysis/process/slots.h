// Redirects calls from one shared library to another, by rewriting the slots that the dynamic linker fills.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <span>
#include <string>
#include <vector>

namespace tally::detail {

struct Redirection {
  const char* symbol;
  void* replacement;
  void** original;  // set before the first slot is rewritten
};

struct Slot {
  std::uintptr_t address;
  bool is_protected;
  Redirection* redirection;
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

// Slots that are put back, in libraries that may be unloaded. Only a slot that holds its original is rewritten, so one
// that is bound at its first call is missed until the next turn, and another tool's hook is left alone.
class SwitchedSlots {
 public:
  explicit SwitchedSlots(std::span<Redirection> redirections) : redirections_(redirections) {}
  // It is quick if there is nothing to change.
  void turn(bool on);

  std::vector<std::uintptr_t> spared;  // an address in each library whose slots stay as they are

 private:
  void find_libraries();

  std::span<Redirection> redirections_;
  std::map<const void*, std::vector<Slot>> libraries_;  // by their program headers
  std::pair<unsigned long long, unsigned long long> loads_and_unloads_;
};

}  // namespace tally::detail
