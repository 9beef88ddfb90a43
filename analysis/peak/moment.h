// The evidence for a peak: the blocks that were alive in one step, and what became of them. Each source fills it in.
#pragma once

#include <functional>
#include <span>

#include "tally/analysis/peak/peak.h"

namespace tally::detail {

using Tick = std::int64_t;       // it counts allocations
using ModuleId = std::uint32_t;  // 0 is none
inline constexpr Tick never = INT64_MAX;

// One block, or several old ones that are alike. It is alive from `born` until just before `died`.
struct Span {
  // What a backward has done with the blocks that `saved_by` saves.
  // `doubtful` is awaited by a model in evaluation.
  enum class Fate : std::uint8_t { used, awaited, doubtful, wasted };

  std::int64_t bytes = 0;
  Tick born = 0, died = never;
  Tick saved_at = 0, used_at = never;  // its last save, and its first use by a backward
  SiteId site = 0, saved_by = 0;
  ModuleId made_in = 0, saved_in = 0;
  std::uint32_t blocks = 1;
  Role role = Role::other;
  Fate fate = Fate::used;
  bool is_input : 1 = false;      // of a model
  bool is_left_over : 1 = false;  // a result of the step before
  bool is_piled : 1 = false;      // older than that, and yet from after the first step

  bool is_alive(Tick when) const { return born <= when && when < died; }
};

struct Moment {
  // Levels that other steps reach, and that no advice can get below.
  struct Floors {
    std::int64_t unsaved = 0;      // apart from what awaits a backward
    std::int64_t training = 0;     // in a backward, apart from the graphs that it leaves
    std::int64_t usual_batch = 0;  // in all steps but those with the largest inputs
  };

  std::string device = {};
  std::optional<std::int64_t> step = {};
  Tick begin = 0, at = 0, end = 0;  // the step's ticks are those after `begin`, up to `end`
  std::vector<Span> spans = {};
  bool has_roles = true;
  std::int64_t asked = 0;  // at `at`, and refused
  Floors floors = {};
  std::int64_t input = 0, usual_input = 0;  // elements
  SiteId input_site = 0;
  std::vector<SiteId> used_sites = {};  // that have saved a block which a backward then used
  std::int64_t piled = 0;               // as in Shortage
};

// Of one device.
struct Moments {
  std::optional<Moment> highest = {}, refusal = {};
  std::int64_t most_reserved = 0;  // 0 if it is not known
  // These are of the refusal.
  SiteId refused_site = 0;
  std::int64_t reserved = 0, unreserved = 0;
  bool was_survived = false;
};

// What a source's numbers stand for.
struct Names {
  struct Module {
    std::string name = {};  // as `blocks.0.attn`, or a whole model's class
    ModuleId model = 0;
    bool keeps_statistics = false;  // as BatchNorm does
  };
  std::function<Origin(SiteId)> origin;
  std::function<Module(ModuleId)> module = [](ModuleId) { return Module(); };
};

Peaks explain(const Moments& moments, const Names& names);
// The spans that are alive at a tick, by line and largest first.
std::vector<PeakLine> lines_at(Tick when, std::span<const Span> spans, const Names& names);
// The changes that would lower the peak by a tenth or more.
std::vector<PeakAdvice> advice_on(const Moment& moment, const Names& names);
// The bytes of these spans at each tick from the moment's `begin` to its `end`.
std::vector<std::int64_t> levels_of(const Moment& moment, std::span<const Span> spans, std::optional<Role> only = {});

}  // namespace tally::detail
