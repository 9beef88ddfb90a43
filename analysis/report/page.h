// The HTML report: one file that loads nothing. Callers fill these structs, and the scripts beside it draw them.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tally/analysis/holder/graph.h"
#include "tally/analysis/peak/peak.h"
#include "tally/analysis/report/memory_map.h"

namespace tally::detail {

// Memory at one point of a run.
struct PageFrame {
  std::int64_t at = 0;                   // in the run's unit
  std::vector<std::int64_t> parts = {};  // live bytes of each of the run's kinds
  std::int64_t reserved = 0;
  std::int64_t peak = 0;  // of live bytes, since the frame before
  MemoryMap map = {};
  std::optional<std::int64_t> nodes = {}, objects = {}, heap = {};  // the counters, where they are known
};

// Source lines around one that is marked.
struct PageExcerpt {
  int first = 0, marked = 0;  // line numbers
  std::vector<std::string> lines = {};
};

// A finding, in words.
struct PageFinding {
  std::string cause = {}, meaning = {};
  std::string place = {};               // "held at", "closed at" and so on
  std::vector<std::string> lines = {};  // "train.cpp:57", then its callers
  std::optional<PageExcerpt> excerpt = {};
  std::vector<std::string> path = {};
  std::string fix = {}, frees = {};
  std::string holder = {};  // its name, which only a script has
};

// A request that a device could not serve.
struct PageFailure {
  std::int64_t at = 0, bytes = 0;
  std::int64_t reserved = 0, limit = 0;  // of that device, then
};

// The step in which memory was highest, or ran out.
struct PagePeak {
  std::string title = {};
  std::vector<std::pair<std::string, std::string>> rows = {};  // each with its label
  std::vector<std::string> kinds = {};
  std::vector<Peak::Point> course = {};
  std::vector<std::pair<std::string, Parts>> modules = {};
  std::int64_t asked = 0;  // at the end of the course, and refused
};

// The objects and references of a small loop. Each was seen after every step from its `first` to its `last`, where
// step 0 is before the loop.
struct PageGraph {
  static constexpr std::int64_t outside = -1;
  struct Object {
    VertexKind kind = VertexKind::user;
    std::int64_t label = 0, bytes = 0;  // an index into `labels`, and what a storage owns
    std::int64_t first = 0, last = 0;
  };
  struct Reference {
    std::int64_t from = outside, to = 0;  // indices into `objects`
    std::int64_t first = 0, last = 0;
    std::string place = {};  // where one from `outside` was stored, if that is known
  };

  std::int64_t steps = 0;  // that were recorded
  std::vector<std::string> labels = {};
  std::vector<Object> objects = {};  // oldest first
  std::vector<Reference> links = {};
};

struct PageRun {
  enum class Tone : std::uint8_t { neutral, good, bad };
  enum class Counter : std::uint8_t { none, nodes, objects, heap };

  std::string label = {};  // heads its column of the table, such as "As written"
  std::string verdict = {};
  Tone tone = Tone::neutral;            // the verdict's colour
  std::string growth = {};              // in a step; empty if there is none
  std::string unit = "step";            // what the x axis counts
  std::vector<std::string> kinds = {};  // the names of the stacked parts
  Counter rising = Counter::none;       // it gets a chart of its own
  std::vector<PageFrame> frames = {};   // in order
  std::vector<PageFinding> findings = {};
  std::vector<std::string> notes = {};
  std::optional<PageFailure> failure = {};
  PageGraph graph = {};
  std::optional<PagePeak> peak = {};
};

// Runs that share their axes.
struct PageSection {
  std::string name = {};
  std::vector<PageRun> runs = {};
  std::string lesson = {};  // a name in docs/lessons.md, or empty
};

std::optional<PagePeak> page_peak(const Peaks& peaks);
std::string page_html(std::span<const PageSection> sections);

}  // namespace tally::detail
