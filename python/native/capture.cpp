#include "capture.h"

#include "pause.h"
#include "tally/analysis/balance/names.h"
#include "tally/analysis/balance/remainder.h"
#include "tally/analysis/growth/floor.h"
#include "tally/engine/core/fail.h"

namespace tally::python {
namespace {

// Libraries have a hundred thousand small constants.
bool is_worth_listing(const Path& path, const Tally& all) {
  constexpr std::int64_t least_of_the_script = 256, least_of_a_library = 4096;
  const bool is_unowned = path.edge >= Edge::unexplained;
  return all.tensors + all.histories + all.files > 0 || (!path.is_far && all.items > 0) || is_unowned ||
         all.bytes() >= (path.is_far ? least_of_a_library : least_of_the_script) ||
         (path.type->is_opaque && all.count > 1);
}

// `way` runs from a root to a target.
std::string in_words(Walk& walk, std::span<const PathId> way) {
  detail::Recording recording;
  HolderId last = no_holder;
  for (const PathId each : way) last = recording.add(walk.paths.holder_of(each, last));
  const Edge root = walk.paths[way.front()].edge;
  return detail::full_name(recording, last) + (walk.paths[way.back()].tally.nodes > 0 ? ", through its graph" : "") +
         (root == Edge::unexplained ? ", which running code or C code holds"
          : root == Edge::cycle     ? ", until the garbage collector runs"
                                    : "");
}

}  // namespace

// What is known of a path besides its counts. A path that no variable names gets its line here, while its objects are
// at hand.
void Capturer::describe(Host& host, Walk& walk, PathId id, const Tally& all, detail::Holder& holder,
                        std::int64_t step) {
  const Path& path = walk.paths[id];
  const Tally before = holder.at(step);
  holder.is_bounded = path.is_bounded;
  holder.bounds_state = path.bounds_state;
  holder.is_linked |= path.is_linked;
  if (const auto known = graphs.paths.find(path.key); known != graphs.paths.end()) {
    holder.is_carrier = known->second.is_carrier;
    if (known->second.is_capped && holder.capped_at == 0) holder.capped_at = step;
    if (path.tally.histories >= detail::fewest_rises ? path.tally.histories > before.histories
                                                     : holder.is_carrier && path.tally.nodes > before.nodes)
      walk.graphs.watch_for_backward(id);
  }
  if (path.tally == before || (holder.points.empty() && path.edge != Edge::cycle)) return;

  const bool is_data = path.type->reader == Reader::tensor || path.type->reader == Reader::array;
  if (is_data && path.sample.is_valid()) holder.sample = nb::cast<std::string>(host.reader.attr("label")(path.sample));
  if (holder.store) return;
  const bool is_a_hook = path.tally.functions > 0 && path.first.object.is_valid() &&
                         walk.paths[path.parent].edge == Edge::unexplained && all.nodes > 0;
  if (path.ring.is_valid() && path.tally.count > 1 &&
      (all.tensors + all.arrays > 0 || all.bytes() >= detail::material_bytes || !host.collector_is_on)) {
    holder.store = host.store_of(host.sources.attr("closing_store")(path.ring));
  } else if (is_a_hook) {
    holder.store = host.store_of(host.sources.attr("closing_store")(nb::make_tuple(path.first.object)));
  } else if (path.edge == Edge::unexplained && all.tensors + all.arrays > 0 && path.tally.bytes() > before.bytes()) {
    holder.store = host.store_of(host.sources.attr("running_comprehension")());
  }
}

Capturer::Tallies Capturer::list(Host& host, Walk& walk, detail::Recording& recording, std::int64_t step) {
  walk.graphs.remember();
  Paths& paths = walk.paths;
  std::pmr::vector<Tally> sums(paths.size(), &walk.scratch.pool);
  std::pmr::vector<bool> is_listed(paths.size(), false, &walk.scratch.pool);
  for (PathId id = paths.size(); id-- > 0;) {
    const Path& path = paths[id];
    sums[id] += path.tally;
    if (path.is_traced || is_worth_listing(path, sums[id]) || ids_.contains(path.key)) is_listed[id] = true;
    if (path.parent == no_path) continue;
    sums[path.parent] += sums[id];
    if (is_listed[id]) is_listed[path.parent] = true;
  }

  Tallies tallies;
  for (PathId id = 0; id < paths.size(); ++id) {
    const Path& path = paths[id];
    if (!is_listed[id]) continue;
    const auto [entry, added] = ids_.try_emplace(path.key);
    if (added) {
      entry->second =
          recording.add(paths.holder_of(id, path.parent == no_path ? no_holder : ids_.at(paths[path.parent].key)));
      keys_.push_back(path.key);
    }
    describe(host, walk, id, sums[id], recording.holders[entry->second], step);
    tallies.emplace_back(entry->second, path.tally);
  }
  for (const auto& [key, known] : graphs.paths) {
    if (const auto id = ids_.find(key); id != ids_.end()) recording.holders[id->second].was_used = *known.was_used;
  }
  return tallies;
}

std::map<HolderId, std::vector<Spot>> Capturer::spots_on(Walk& walk, const detail::Recording& recording,
                                                         HolderId id) const {
  std::map<HolderId, std::vector<Spot>> spots;
  for (; id != no_holder; id = recording.holders[id].parent) {
    const PathId path = walk.paths.with_key(keys_[id]);
    if (path != no_path) (spots[id] = walk.spots[path]).push_back(walk.paths[path].first);
  }
  return spots;
}

std::vector<std::string> ways_to(Host& host, nb::handle targets) {
  const Pause pause(host, std::chrono::minutes(1));
  if (!pause.holds())
    detail::fail("who_holds", "expected the other threads to pause, got one that stays in native code");
  std::vector<std::string> ways;
  std::set<std::pair<std::string, std::string>> found;
  // An object counts under the first variable that reaches it. The others show once that one is passed over.
  for (std::size_t before = 0; true; before = found.size()) {
    GraphMemory memory;
    Walk walk(host, memory, {}, targets);
    walk.passed_over = found;
    walk.from_the_script(nb::dict(), nb::tuple());
    if (before == 0) walk.from_the_rest();

    // One way from each root, or from each of its keys and attributes, will do: an optimizer has one to every
    // parameter.
    std::set<PathId> starts;
    for (const PathId end : walk.ways_to_targets) {
      std::vector<PathId> way = {end};
      while (walk.paths[way[0]].parent != no_path) way.insert(way.begin(), walk.paths[way[0]].parent);
      const Path& root = walk.paths[way[0]];
      const Edge next = way.size() > 1 && !root.type->is_optimizer ? walk.paths[way[1]].edge : Edge::item;
      if (!starts.insert(way[next == Edge::key || next == Edge::attribute ? 1 : 0]).second) continue;
      if (root.edge == Edge::global || root.edge == Edge::variable)
        found.emplace(text_of(root.scope), text_of(root.name));
      if (std::string words = in_words(walk, way); std::ranges::count(ways, words) == 0)
        ways.push_back(std::move(words));
    }
    if (found.size() == before) return ways;
  }
}

}  // namespace tally::python
