// C++ cannot list a class's members. But a member lies inside its owner, so a list of all live modules, and the place
// where each ends, are enough to find those that a visit() leaves out.
#pragma once

#include <atomic>
#include <vector>

namespace tally::detail {

// A base of every module, which keeps it on the list.
class LiveModule {
 public:
  LiveModule() noexcept;
  LiveModule(const LiveModule& /*other*/) noexcept : LiveModule() {}
  // NOLINTNEXTLINE(bugprone-unhandled-self-assignment): each keeps its own place on the list
  LiveModule& operator=(const LiveModule& /*other*/) noexcept { return *this; }

  static std::vector<LiveModule*> all_by_address();

 protected:
  ~LiveModule();

 private:
  LiveModule *newer_ = nullptr, *older_ = nullptr;
};

// A virtual base of every module. Linux's C++ ABI puts those after all the members of the most derived class.
struct ModuleEnd {
  char not_empty = 0;  // an empty base would go to the front
};

// Threads may share a module, and a module can be copied.
class ModuleFlag {
 public:
  ModuleFlag(bool value) : value_(value) {}
  ModuleFlag(const ModuleFlag& other) noexcept : value_(other.value_.load()) {}
  ModuleFlag& operator=(const ModuleFlag& other) noexcept {
    if (value_ != other.value_) value_ = other.value_.load();
    return *this;
  }
  operator bool() const { return value_; }

 private:
  std::atomic<bool> value_;
};

}  // namespace tally::detail
