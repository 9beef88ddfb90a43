// All that a watch over a script has measured, as plain data: the meters, and captures of who holds what.
//
// A capture is the ownership graph, folded. Each object is counted under the first path that reaches it, and paths that
// differ only in an index are one: `study.trials[i]["model"]`. So a capture is small however large the heap is.
#pragma once

#include <array>
#include <limits>
#include <span>
#include <string_view>
#include <vector>

#include "tally/analysis/holder/foreign.h"
#include "tally/analysis/process/meters.h"

namespace tally::detail {

// What lies on one path, without the paths that continue it.
struct Tally {
  std::int64_t count = 0;    // objects at its end
  std::int64_t items = 0;    // in those, if they are containers
  std::int64_t objects = 0;  // with their numbers and strings, and the nodes behind them
  std::int64_t host_bytes = 0;
  std::int64_t tensors = 0, arrays = 0;
  std::int64_t tensor_bytes = 0, array_bytes = 0;  // of their storages, and of those that the nodes have saved
  std::int64_t device_bytes = 0;                   // the part of those that is not in the host's memory
  std::int64_t device_padding = 0;                 // what a device's allocator adds to those, by rounding
  std::int64_t out_of_view = 0;                    // the part that no tensor here shows
  std::int64_t histories = 0, nodes = 0;           // tensors that have a graph, and the nodes of those
  std::int64_t renewed = 0;  // those tensors again, if the graphs that it had at the last capture are gone
  std::int64_t shared = 0;   // storages in shared memory
  std::int64_t functions = 0, files = 0;

  std::int64_t bytes() const { return host_bytes + tensor_bytes + array_bytes; }
  std::int64_t on_device() const { return device_bytes + device_padding; }
  Tally& operator+=(const Tally& other);
  bool operator==(const Tally&) const = default;
};
inline constexpr std::array tally_fields = {
    &Tally::count,     &Tally::items,         &Tally::objects,     &Tally::host_bytes,   &Tally::tensors,
    &Tally::arrays,    &Tally::tensor_bytes,  &Tally::array_bytes, &Tally::device_bytes, &Tally::out_of_view,
    &Tally::histories, &Tally::nodes,         &Tally::renewed,     &Tally::shared,       &Tally::functions,
    &Tally::files,     &Tally::device_padding};

// What PyTorch keeps behind each, roughly, in `host_bytes`.
inline constexpr std::int64_t bytes_of_a_tensor = 450, bytes_of_a_node = 560;

// How a path goes on from the one before it, or how it begins.
enum class Edge : std::uint8_t {
  global,       // `scope` is its module, and is empty for the script's
  variable,     // of the function `scope`, in a frame or a closure
  attribute,    // of an object of the class `scope`
  key,          // a string, in a small dictionary
  item,         // any index or other key
  part,         // of an object that is written in C, and does not name its parts
  unexplained,  // a root: no object accounts for the reference, so running code or C code has it
  cycle,        // a root that nothing outside reaches
};

using HolderId = std::uint32_t;
inline constexpr HolderId no_holder = std::numeric_limits<HolderId>::max();

// The line that stores on a path.
struct Store {
  std::vector<SourceLine> lines = {};  // the user's own, innermost first
  std::optional<SourceLine> library_line = {};
  HolderId edge = no_holder;  // that it was seen to change, which may be above the path or below it
  bool is_a_guess = false;
  std::string holder = {};  // for a path that has no name, such as a cycle's
};

// One path, through the whole run.
struct Holder {
  HolderId parent = no_holder;  // which comes before it
  Edge edge = Edge::global;
  std::string name = {}, scope = {};
  std::string type = {};       // of the objects at its end
  std::string sample = {};     // one of them, if it is a tensor: "Tensor float32[8, 16] from AddBackward0"
  bool is_far = false;         // no variable of the script leads here, so only captures of the whole process have it
  bool is_bounded = false;     // a deque with a maxlen
  bool bounds_state = false;   // an optimizer that keeps no state for parameters that have been replaced
  bool is_linked = false;      // its objects lead to more of their kind, as in a linked list
  bool is_opaque = false;      // a type written in C, whose payload cannot be sized
  bool is_carrier = false;     // its tensor's graph has led back to a node that it held before
  bool was_used = false;       // a backward has run a node that it had kept
  std::int64_t capped_at = 0;  // the step at which its graph was too deep to walk, if so
  std::optional<Store> store = {};

  struct Point {
    std::int64_t step;
    Tally tally;
  };
  std::vector<Point> points = {};  // the first capture, and each that differed from the one before
  std::vector<HolderId> children = {};

  Tally at(std::int64_t step) const;
};

// The meters at one capture, less what the watcher itself has taken.
struct Look {
  std::int64_t step = 0;
  double seconds = 0;        // since the first step, for the forecast alone
  bool is_whole = false;     // whether it took in the whole process, or only what the script's variables reach
  bool is_training = false;  // whether a backward ended its step
  bool is_last = false;      // after the script has ended, which releases memory but mends no leak
  std::int64_t input = 0;    // the bytes of the first tensor that this step passed to a module
  Meters meters = {};
  Tally reached = {};                                    // by the script's variables
  std::int64_t reached_blocks = 0, reached_tensors = 0;  // of those two meters, the first roughly
  std::int64_t far_tensor_bytes = 0;                     // on the host, if it is whole
};

// A container that a forked process got from its parent, and whose pages it has copied by reading the items.
struct Copy {
  std::string holder = {};
  std::optional<Store> store = {};
  std::int64_t items = 0, bytes = 0;
  std::int64_t step = 0;  // of that reading
};

struct Recording {
  using Tallies = std::span<const std::pair<HolderId, Tally>>;

  std::int64_t steps = 0, backwards = 0;
  bool collector_is_on = true;
  bool shows_saved_tensors = true;  // or else only the heap has what graphs have saved
  bool is_cut_short = false;        // the loop may have gone on, uncounted
  std::optional<MemoryLimit> limit = {}, device_limit = {};
  std::int64_t most_descriptors = 0;
  std::vector<Look> looks = {};
  std::vector<Holder> holders = {};
  std::vector<Copy> copies = {};
  std::vector<NativePile> piles = {};  // that no Python object keeps, as the last window left them
  Store lost_at = {};                  // the line that makes the objects to which only C code refers

  HolderId add(Holder holder);
  // Paths in its scope that it does not list hold nothing now.
  void add(const Look& look, Tallies tallies);
  // To take it again, more widely.
  void drop_last_look();
  // With the paths that continue it.
  Tally all_under(HolderId id, std::int64_t step) const;
  // Phases of the script come and go, so only the first few steps are forgiven.
  std::int64_t warmup() const;
};

std::string to_json(const Recording& recording);
Recording recording_from(std::string_view json);

}  // namespace tally::detail
