// What was alive at one moment: the highest of a run, or the one at which memory ran out.
#pragma once

#include <array>
#include <cstdint>
#include <numeric>
#include <optional>
#include <string>
#include <vector>

#include "tally/analysis/holder/finding.h"

namespace tally::detail {

// A block that has two roles counts under the first.
enum class Role : std::uint8_t { parameters, gradients, optimizer_state, saved_for_backward, other };
inline constexpr std::size_t role_count = 5;
using Parts = std::array<std::int64_t, role_count>;  // bytes, by role
inline std::int64_t total_of(const Parts& parts) { return std::reduce(parts.begin(), parts.end()); }

using SiteId = std::uint32_t;  // a source's number for a call stack

// Where blocks were allocated.
struct Origin {
  struct Frame {
    SourceLine place = {};
    std::string function = {};
  };
  std::vector<Frame> frames = {};     // the user's, innermost first
  std::optional<Frame> library = {};  // the innermost below those
  std::string instead = {};           // what to say if there are no frames
  std::size_t call = 0;               // the frame that called the outermost module, or else the first
};

struct PeakLine {
  SiteId site = 0;
  Origin origin = {};
  std::int64_t bytes = 0, blocks = 0;
  double bytes_per_step = 0;  // if it grows
  Parts parts = {};
  std::vector<std::string> modules = {};  // largest first
  // By library line, if this one has most of the peak and calls into a library.
  std::vector<PeakLine> inside = {};
};

inline constexpr std::size_t most_lines = 50;  // that any report lists

struct PeakAdvice {
  enum class Kind : std::uint8_t { no_grad, del, checkpoint, batch };
  Kind kind = Kind::no_grad;
  std::int64_t bytes = 0;  // by which the peak would fall
  std::optional<SourceLine> line = {};
  std::string modules = {};  // to checkpoint, such as "blocks.*"
  std::int64_t count = 0;    // modules in one checkpoint, or the batch's size as a percentage of the usual
  // That a backward may yet have come, or that the modules keep running statistics.
  bool needs_care = false;
};

struct Peak {
  struct Module {
    std::string name = {};
    Parts parts = {};
  };
  using Point = std::pair<std::int64_t, Parts>;  // after so many of the step's allocations

  std::string device = {};
  std::optional<std::int64_t> step = {};  // 0 is before the first
  std::int64_t bytes = 0;
  std::optional<Parts> parts = {};
  std::vector<PeakLine> lines = {};  // largest first, as are the next two
  std::vector<Module> modules = {};
  std::vector<PeakAdvice> advice = {};
  std::vector<Point> course = {};  // of the step
};

// A request that was refused.
struct Shortage {
  Peak alive = {};
  std::int64_t asked = 0;  // 0 if it was not for a tensor
  Origin origin = {};
  std::int64_t cached = 0;  // reserved by the allocator, and not in use
  std::int64_t piled = 0;   // of what was alive, made in earlier steps and never let go
  bool is_fragmented = false;
  bool has_fitted = false;  // more than this, the request included, was alive earlier
  bool was_survived = false;
};

enum class Blame : std::uint8_t { leak, cache, step, other };
// A leak is to blame if it has `kept` a tenth of what was needed, and more than a large batch has added.
// `process_bytes` is all that the process had, if the device is the host and that is known.
Blame blame_for(const Shortage& shortage, std::int64_t kept, std::int64_t process_bytes = 0);

// All that one source knows of its peak.
struct Peaks {
  std::optional<Peak> highest = {};
  std::optional<std::int64_t> reserved = {};  // the most, on that device
  std::optional<Shortage> shortage = {};      // the last
  std::string unmeasured = {};                // why there is no peak
  std::string process = {};                   // of a watched job, unless it is the script's own
  bool is_pytorch = false;                    // which decides how advice is spelt
};

}  // namespace tally::detail
