// One walk over the ownership graph, from its roots in order of priority. Each object is counted under the first path
// that reaches it. The walk owns objects of the script's, so it must be gone before the script goes on.
#pragma once

#include <unordered_set>

#include "graphs.h"
#include "tally/analysis/peak/peak.h"
#include "tally/engine/memory/breakdown.h"

namespace tally::python {

class PeakWatch;

class Walk {
 public:
  // It notes more spots on the paths in `traced`. With `targets`, it notes each path that leads to one of those
  // objects, or to the memory of one that is a tensor.
  Walk(Host& host, GraphMemory& memory, std::unordered_set<PathKey> traced = {}, nb::handle targets = {});

  // The roots, in roots.cpp. `given` names more of them, and `frames` are of a script that has ended.
  void from_the_script(nb::handle given, nb::handle frames);
  void from_the_rest();

  Scratch scratch;
  Types types;
  Paths paths;
  Graphs graphs;
  MemoryBreakdown parts;
  std::map<std::string, std::map<PathId, std::int64_t>> bytes_by_device;
  std::int64_t blocks = 0, tensors = 0;       // of those meters, which what has been walked explains
  std::int64_t work = 0;                      // in plain objects, or their like in time
  std::map<PathId, std::vector<Spot>> spots;  // besides each path's first
  std::set<PathId> ways_to_targets;
  std::set<std::pair<std::string, std::string>> passed_over;  // variables, by scope and name, as if they were deleted
  PeakWatch* peak_watch = nullptr;                            // which is told the role of each storage

 private:
  struct Item {
    nb::object object;
    PathId path;
    bool is_new;
  };
  struct Root {
    Edge edge;
    nb::object scope;
    Place place;
    nb::object object;
  };

  // roots.cpp
  void from_roots(const std::vector<Root>& roots);
  void from_names(nb::handle scope, nb::handle dictionary);
  void from_frames(const std::vector<nb::object>& frames);
  void from_classes();
  void from_the_unreached();
  void from_bare_tensors(const std::vector<nb::object>& bare);
  void finish();

  // walk.cpp. `reach` runs no Python code, so its caller may be in the middle of a container.
  PathId reach(PathId from, const Reference& reference, nb::handle object, std::uint64_t variety = 0);
  void note_spot(PathId path, const Reference& reference, nb::handle object, Py_ssize_t size);
  void read_waiting();
  void read(const Item& item);
  void read_entries(PathId path, nb::handle scope, PyObject* dictionary);
  void read_slots(PathId path, PyObject* object, const Type& type);
  void read_attributes(PathId path, PyObject* object, Type& type);
  bool read_like_the_last(PathId path, PyObject* object, const Type& type);
  void read_items(PathId path, PyObject* object, const Type& type);
  void read_function(PathId path, PyObject* function);
  std::vector<Root> variables_of(nb::handle frame);

  // tensors.cpp
  void read_tensor(const Item& item);
  void read_array(const Item& item);
  void read_node(PathId path, nb::handle saved, nb::handle context);
  bool skips(const Item& item);
  std::int64_t add_storages(PathId path, nb::handle storages, detail::Role role);
  bool is_in_an_optimizer(PathId path);
  void account_for(nb::handle tensor);

  Host& host_;
  std::unordered_set<PathKey> traced_;
  std::unordered_set<const void*> targets_;
  std::pmr::deque<Item> waiting_, bounded_;
  std::pmr::deque<nb::object> kept_;  // what the walk itself has made, so that no address is used twice
  std::vector<nb::object> classes_, outer_frames_, iterators_, target_objects_;
  AddressSet visited_, accounted_, storages_, with_history_;
  std::vector<PyObject*> values_;  // of one instance
  std::unordered_map<PathId, Tally> last_read_;
  bool is_far_ = false;
};

inline Reference reference_to(Edge edge, nb::handle scope, const Place& place) {
  return {edge, scope, {static_cast<Reference::Kind>(place.kind), place.anchor, place.name, place.index}};
}

}  // namespace tally::python
