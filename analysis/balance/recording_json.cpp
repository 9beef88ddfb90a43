// A recording as a file, so that a wrong verdict can be replayed without the script.
#include <nlohmann/json.hpp>

#include "tally/analysis/balance/recording.h"
#include "tally/engine/core/fail.h"

namespace tally::detail {
namespace {

// Each record's fields are listed once, for both directions.
#define TALLY_FIELD(name) visit(#name, record.name);
#define TALLY_RECORD(Type, ...)                                         \
  template <class Visit>                                                \
  void visit_fields(Type& record, const Visit& visit) {                 \
    NLOHMANN_JSON_EXPAND(NLOHMANN_JSON_PASTE(TALLY_FIELD, __VA_ARGS__)) \
  }
// NOLINTBEGIN(bugprone-macro-parentheses)
TALLY_RECORD(Tally, count, items, objects, host_bytes, tensors, arrays, tensor_bytes, array_bytes, device_bytes,
             out_of_view, histories, nodes, renewed, shared, functions, files)
TALLY_RECORD(SourceLine, file, line, text)
TALLY_RECORD(Store, lines, library_line, edge, is_a_guess, holder)
TALLY_RECORD(Holder::Point, step, tally)
TALLY_RECORD(Holder, parent, edge, name, scope, type, sample, is_far, is_bounded, is_linked, is_opaque, is_carrier,
             was_used, capped_at, store, points, children)
TALLY_RECORD(Meters, resident, mapped_files, peak_resident, heap_used, heap_free, free_chunks, descriptors, blocks,
             tensors, device)
TALLY_RECORD(MemoryLimit, name, bytes, room)
TALLY_RECORD(Look, step, seconds, is_whole, is_training, is_last, input, meters, reached, reached_blocks,
             reached_tensors, far_tensor_bytes)
TALLY_RECORD(Recording, steps, backwards, collector_is_on, is_cut_short, limit, most_descriptors, looks, holders)
// NOLINTEND(bugprone-macro-parentheses)

template <class T>
concept IsPlain = std::is_scalar_v<T> || std::is_same_v<T, std::string>;
template <class T>
concept IsOptional = requires(T value) {
  value.has_value();
};

// A field that has its default value is left out.
template <class T>
nlohmann::json written(T& value) {
  if constexpr (IsPlain<T>) {
    return value;
  } else if constexpr (IsOptional<T>) {
    return value ? written(*value) : nullptr;
  } else if constexpr (std::ranges::range<T>) {
    nlohmann::json list = nlohmann::json::array();
    for (auto& each : value) list.push_back(written(each));
    return list;
  } else {
    nlohmann::json object = nlohmann::json::object();
    visit_fields(value, [&](const char* name, auto& field) { object[name] = written(field); });
    T usual = {};
    visit_fields(usual, [&](const char* name, auto& field) {
      if (object[name] == written(field)) object.erase(name);
    });
    return object;
  }
}

template <class T>
void read_into(T& value, const nlohmann::json& json) {
  if constexpr (IsPlain<T>) {
    json.get_to(value);
  } else if constexpr (IsOptional<T>) {
    read_into(value.emplace(typename T::value_type{}), json);
  } else if constexpr (std::ranges::range<T>) {
    for (const nlohmann::json& each : json) read_into(value.emplace_back(), each);
  } else {
    visit_fields(value, [&](const char* name, auto& field) {
      if (json.contains(name)) read_into(field, json[name]);
    });
  }
}

}  // namespace

std::string to_json(const Recording& recording) {
  Recording copy = recording;
  return written(copy).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

Recording recording_from(std::string_view json) {
  Recording recording;
  try {
    read_into(recording, nlohmann::json::parse(json));
  } catch (const nlohmann::json::exception& error) {
    fail("replay", "expected a recording, got {}", error.what());
  }
  const std::size_t count = recording.holders.size();
  for (HolderId id = 0; id < count; ++id) {
    const Holder& holder = recording.holders[id];
    const auto is_stray = [&](HolderId child) { return child <= id || child >= count; };
    if ((holder.parent != no_holder && holder.parent >= id) || std::ranges::any_of(holder.children, is_stray) ||
        (holder.store && holder.store->edge != no_holder && holder.store->edge >= count))
      fail("replay", "expected the paths to form a tree, got a stray link at path {}", id);
  }
  return recording;
}

}  // namespace tally::detail
