// The one reduction, of which sums, top_k and BatchNorm are made. A rule supplies:
//
//   Value none()                    what changes nothing when merged
//   Value load(line, position, at)  one element, which lies at `at` if the array is dense
//   Value merge(a, b)
//   void store(line, Value)
//
// Lines are numbered outer * axis.inner + inner.
#pragma once

#include "tally/kernels/cuda/launch.h"
#include "tally/kernels/cuda/stream.h"

namespace tally::kernels::cuda {

// Whether a team should share each line. Neighbouring threads should read neighbouring memory: across the lines if
// enough of them lie side by side, and else along them.
inline bool reads_along(const Axis& axis) { return axis.inner < 8 && axis.length > 16; }

// Where a line's first element lies.
TALLY_HOST_DEVICE Index start_of(const Axis& axis, Index line) {
  return line / axis.inner * axis.length * axis.inner + line % axis.inner;
}

// No thread folds more values than this in one pass, which bounds rounding error.
inline constexpr Index fold_depth = 64;

// The smaller team if it can fold a line in one pass.
inline int team_along(const Axis& axis) { return axis.length <= fold_depth * one_warp ? one_warp : one_block; }

template <class Body>
void launch_teams_of(int team, Gpu& gpu, Index count, const Body& body) {
  if (team == one_thread) launch_teams<one_thread>(gpu, count, body);
  if (team == one_warp) launch_teams<one_warp>(gpu, count, body);
  if (team == one_block) launch_teams<one_block>(gpu, count, body);
}

// Gives each line to one team. A team of one suits short lines, or enough long ones to fill the GPU.
template <class Body>
void launch_lines(Stream& stream, const Axis& axis, const Body& body) {
  const Index lines = axis.outer * axis.inner;
  const bool too_few = axis.length > fold_depth && lines < stream.limits().multiprocessors * least_block_threads;
  launch_teams_of(reads_along(axis) || too_few ? team_along(axis) : one_thread, stream.flushed(), lines, body);
}

// Folds each stretch of `span` elements. Items are the places of an [outer, parts, inner] array.
template <class Rule>
struct FoldPass {
  using Value = typename Rule::Value;
  Rule rule;
  Axis axis;
  Index span, parts;
  const Value* from;  // the pass before's results; null in the first
  Value* to;          // null in the last, where an item is a line

  template <class Team>
  TALLY_DEVICE void operator()(Index item, const Team& team) const {
    const Index i = item % axis.inner, part = item / axis.inner % parts, o = item / axis.inner / parts;
    const Index first = part * span, count = part + 1 == parts ? axis.length - first : span;
    const auto load = [&](Index j) {
      const Index at = (o * axis.length + first + j) * axis.inner + i;
      return from ? from[at] : rule.load(o * axis.inner + i, first + j, at);
    };
    const Value total =
        team.fold(count, rule.none(), load, [&](const Value& a, const Value& b) { return rule.merge(a, b); });
    team.each(1, [&](Index) {
      if (!to) return rule.store(item, total);
      to[item] = total;
    });
  }
};

// Passes repeat until one value is left of each line. The order is fixed, so results repeat.
template <class Rule>
void fold(Stream& stream, Scratch& scratch, Axis axis, const Rule& rule) {
  using Value = typename Rule::Value;
  Value* from = nullptr;
  do {
    // A line that needs another pass anyway goes to warps, whose shorter stretches keep more of the GPU busy.
    const bool one_pass = axis.length <= fold_depth * one_block;
    const int team = !reads_along(axis) ? one_thread : one_pass ? team_along(axis) : one_warp;
    const Index span = fold_depth * team, parts = ceil_div(axis.length, span);
    const Index items = axis.outer * parts * axis.inner;
    Value* to = parts > 1 ? static_cast<Value*>(scratch.take(items * sizeof(Value))) : nullptr;
    launch_teams_of(team, stream.flushed(), items, FoldPass<Rule>{rule, axis, span, parts, from, to});
    if (from) scratch.give_back(from);
    from = to;
    axis.length = parts;
  } while (from);
}

}  // namespace tally::kernels::cuda
