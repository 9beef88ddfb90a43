// A process and its descendants, as they are seen from outside.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace tally::detail {

struct Relative {
  int id = 0;
  std::string command = {};
  std::int64_t resident = 0;
};

class ProcessTree {
 public:
  explicit ProcessTree(int root) : is_member_{{root, true}} {}
  // One whose parent was gone before it was seen.
  void adopt(int id) { is_member_[id] = true; }
  // Those that are alive. Each stranger is read only once.
  std::vector<Relative> read();

 private:
  bool is_member(int id);

  std::map<int, bool> is_member_;
};

}  // namespace tally::detail
