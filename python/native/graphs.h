// The autograd graphs behind one walk's tensors.
#pragma once

#include <functional>
#include <map>
#include <set>

#include "paths.h"

namespace tally::python {

// What one walk tells the next about graphs. A node is known by its sequence number.
struct GraphMemory {
  struct OfPath {
    std::vector<std::int64_t> tops = {};  // the nodes of its tensors
    bool is_carrier = false, is_capped = false;
    std::int64_t newest = -1, hooked = -1;
    std::shared_ptr<bool> was_used = std::make_shared<bool>();  // set by the hook on that node
  };
  std::unordered_map<PathKey, OfPath> paths;

  static constexpr int most_capped_walks = 3;  // then no graph is walked again
  int capped_walks = 0;
};

class Graphs {
 public:
  // Called for each node under the path that gets it, with what it has saved and its context, if it has one.
  using Visit = std::function<void(PathId, nb::handle saved, nb::handle context)>;
  Graphs(Host& host, Scratch& scratch, Paths& paths, GraphMemory& memory, bool reads_leaves);

  // Of a tensor, or of a node that the script holds itself.
  void add(PathId path, nb::handle tensor) { waiting_[path].push_back(nb::borrow(tensor)); }
  bool has_met(nb::handle node) const { return ids_.contains(node.ptr()); }
  bool has_waiting() const { return !waiting_.empty(); }
  // Walks what has been added, and gives each node to one path.
  void walk(const Visit& visit);
  // Asks to be told if a backward runs what this path has kept.
  void watch_for_backward(PathId path);
  // So that what reading has made is not taken for the script's.
  void let_go(AddressSet& visited);
  // Compares each path's nodes with those of the last walk, and keeps them for the next.
  void remember();

 private:
  using NodeId = std::uint32_t;
  using NodeIds = std::vector<NodeId>;
  struct Node {
    nb::object object, facts;  // the latter until a path has got it
    std::int64_t number = 0, height = 0;
    std::pmr::vector<NodeId> inputs;
    int search = 0;  // the last that met it
  };

  std::pair<NodeId, bool> enter(nb::handle node);
  std::optional<NodeId> read_from(nb::handle node);
  NodeIds tops_of(PathId path, const std::vector<nb::object>& tensors);
  NodeIds formerly_held_by(PathId path);
  std::vector<PathId> in_order_of_blame(const std::map<PathId, NodeIds>& tops);
  template <class Enter>
  void search(NodeIds waiting, const Enter& enter);

  Host& host_;
  Scratch& scratch_;
  Paths& paths_;
  GraphMemory& memory_;
  bool reads_leaves_, met_the_cap_ = false;
  std::map<PathId, std::vector<nb::object>> waiting_;
  std::map<PathId, NodeIds> tops_;
  std::pmr::deque<Node> nodes_;
  std::pmr::unordered_map<PyObject*, NodeId> ids_;
  std::pmr::unordered_map<std::int64_t, NodeId> by_number_;
  int searches_ = 0;
};

}  // namespace tally::python
