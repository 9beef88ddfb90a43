#include "tally/analysis/balance/names.h"

#include <fnmatch.h>

#include <algorithm>

#include "tally/engine/core/fail.h"

namespace tally::detail {
namespace {

using Way = std::span<const Holder* const>;

std::string root_name(const Holder& root) {
  if (root.edge == Edge::cycle) return "a cycle of " + root.type;
  if (root.edge == Edge::unexplained) return text("<{}>", root.type);
  return root.edge == Edge::variable || root.scope.empty() ? root.name : text("{}.{}", root.scope, root.name);
}

std::string edges_of(Way way) {
  std::string words;
  for (const Holder* each : way) {
    if (each->edge != Edge::part)
      words += each->edge == Edge::item  ? "[i]"
               : each->edge == Edge::key ? text("[\"{}\"]", each->name)
                                         : "." + each->name;
  }
  return words;
}

std::string spelled(Way way) {
  const std::string name = root_name(*way[0]) + edges_of(way.subspan(1));
  return way[0]->edge == Edge::variable ? text("{} in {}()", name, way[0]->scope) : name;
}

// From the last attribute of a class, or variable of a closure. A tensor's attribute goes with the tensor's own name.
std::size_t last_owned_edge(Way way) {
  for (std::size_t i = way.size() - 1; i > 0; --i) {
    if (way[i]->edge == Edge::variable || (way[i]->edge == Edge::attribute && !way[i]->scope.empty())) return i;
  }
  return 0;
}

std::string by_owner(Way way) { return way[0]->edge == Edge::attribute ? way[0]->scope + edges_of(way) : spelled(way); }

}  // namespace

std::vector<const Holder*> way_to(const Recording& recording, HolderId id) {
  std::vector<const Holder*> way;
  for (; id != no_holder; id = recording.holders[id].parent) way.push_back(&recording.holders[id]);
  std::ranges::reverse(way);
  return way;
}

std::string full_name(const Recording& recording, HolderId id) { return spelled(way_to(recording, id)); }

std::string short_name(const Recording& recording, HolderId id) {
  constexpr std::size_t most_edges = 4;
  std::vector<const Holder*> way = way_to(recording, id);
  while (way.back()->edge == Edge::item || way.back()->edge == Edge::part) way.pop_back();
  const std::size_t owned = last_owned_edge(way);
  if (owned == 0 || (way[0]->is_far && way[0]->edge == Edge::global && owned < most_edges)) return spelled(way);
  std::string owner = by_owner(Way(way).subspan(owned));
  const auto is_unnamed = [](const Holder* each) { return each->edge >= Edge::item; };
  if (way[owned]->edge == Edge::variable || owned >= most_edges || way[0]->name == "self" ||
      std::ranges::any_of(Way(way).first(owned), is_unnamed))
    return owner;
  const std::string whole = spelled(way);
  return whole.ends_with(owner) ? whole : text("{} ({})", whole, owner);
}

bool matches(const std::string& pattern, const std::string& name) {
  std::string escaped;  // brackets are part of names
  for (const char each : pattern) escaped += each == '[' ? std::string("\\[") : std::string(1, each);
  return fnmatch(escaped.c_str(), name.c_str(), 0) == 0;
}

bool is_named_by(const Recording& recording, HolderId id, const std::string& pattern) {
  for (; id != no_holder; id = recording.holders[id].parent) {
    const std::vector<const Holder*> way = way_to(recording, id);
    for (const std::string& name :
         {short_name(recording, id), spelled(way), way.back()->name, root_name(*way[0]) + edges_of(Way(way).subspan(1)),
          by_owner(Way(way).subspan(last_owned_edge(way)))}) {
      if (!name.empty() && matches(pattern, name)) return true;
    }
  }
  return false;
}

}  // namespace tally::detail
