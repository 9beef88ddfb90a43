// The HTML report: one file that loads nothing. Callers fill these structs, and page.js draws them.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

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
};

struct PageRun {
  enum class Tone : std::uint8_t { neutral, good, bad };
  enum class Counter : std::uint8_t { none, nodes, objects, heap };

  std::string label = {};  // heads its column of the table, such as "leaky"
  std::string verdict = {};
  Tone tone = Tone::neutral;            // the verdict's colour
  std::string growth = {};              // in a step; empty if there is none
  std::string unit = "step";            // what the x axis counts
  std::vector<std::string> kinds = {};  // the names of the stacked parts
  Counter rising = Counter::none;       // it gets a chart of its own
  std::vector<PageFrame> frames = {};   // in order
  std::vector<PageFinding> findings = {};
  std::vector<std::string> notes = {};
};

// Runs that share their axes.
struct PageSection {
  std::string name = {};
  std::vector<PageRun> runs = {};
  std::string lesson = {};  // a name in docs/lessons.md, or empty
};

std::string page_html(std::span<const PageSection> sections);

}  // namespace tally::detail
