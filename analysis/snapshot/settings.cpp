#include "tally/analysis/snapshot/settings.h"

#include <algorithm>
#include <charconv>
#include <utility>
#include <vector>

#include "tally/analysis/snapshot/document.h"
#include "tally/engine/memory/allocator.h"

namespace tally::detail::snapshots {
namespace {

constexpr const char* conf_flag = "--alloc-conf";

struct ConfEntry {
  std::string key, value;
};

// As in PyTorch, white space means nothing, and a value may be a list in brackets.
std::vector<ConfEntry> entries_of(std::string_view conf) {
  std::vector<ConfEntry> entries(1);
  bool in_value = false, in_list = false;
  for (const char letter : conf) {
    if (letter == '[' || letter == ']') in_list = letter == '[';
    if (letter == ',' && !in_list) {
      entries.emplace_back();
      in_value = false;
    } else if (letter == ':' && !in_value) {
      in_value = true;
    } else if (static_cast<unsigned char>(letter) > ' ') {
      (in_value ? entries.back().value : entries.back().key) += letter;
    }
  }
  std::erase_if(entries, [](const ConfEntry& entry) { return entry.key.empty() && entry.value.empty(); });
  return entries;
}

std::int64_t mebibytes_of(const ConfEntry& entry) {
  std::int64_t count = 0;
  const auto [end, error] = std::from_chars(entry.value.data(), entry.value.data() + entry.value.size(), count);
  if (error == std::errc() && *end == '\0') return count;
  fail(conf_flag, "expected a whole number of MiB for {}, got \"{}\"", entry.key, legible(entry.value));
}

// These concern pinned host memory, locks, addresses, errors and CUDA graphs, whose pools are named where a snapshot
// has any. A fraction of the card is a limit, and a snapshot does not say how large its card is.
bool moves_no_block(const ConfEntry& entry) {
  return entry.key.starts_with("pinned_") || entry.key.starts_with("release_lock_on_") ||
         entry.key == "per_process_memory_fraction" || entry.key == "throw_on_cudamalloc_oom" ||
         entry.key.starts_with("expandable_segments_reserve") || entry.key == "graph_capture_record_stream_reuse" ||
         (entry.key == "backend" && entry.value == "native");
}

void apply_entry(const ConfEntry& entry, AllocatorSettings& settings) {
  if (entry.value.empty()) {
    fail(conf_flag, "expected NAME:VALUE, such as max_split_size_mb:128, got \"{}\"", legible(entry.key));
  } else if (entry.key == "max_split_size_mb") {
    settings.max_split_size_mb = mebibytes_of(entry);
  } else if (entry.key == "large_segment_size_mb") {
    settings.large_segment_size_mb = mebibytes_of(entry);
  } else if (entry.key == "expandable_segments") {
    settings.expandable_segments = entry.value == "True";
    if (settings.expandable_segments || entry.value == "False") return;
    fail(conf_flag, "expected True or False for expandable_segments, got \"{}\"", legible(entry.value));
  } else if (!moves_no_block(entry)) {
    fail(conf_flag, "expected max_split_size_mb, large_segment_size_mb or expandable_segments, got \"{}\"",
         legible(entry.key));
  }
}

void name_unmodelled(std::string_view setting, DeviceHistory& device) {
  if (device.unmodelled.find(setting) != std::string::npos) return;
  device.unmodelled.append(device.unmodelled.empty() ? "" : " and ").append(legible(setting));
}

// The string holds only the last call that changed the settings, so the snapshot's own keys overrule it.
std::vector<ConfEntry> recorded_entries(const Document& document, Value recorded) {
  std::vector<ConfEntry> entries;
  for (const char* key : {"PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_HIP_ALLOC_CONF", "PYTORCH_ALLOC_CONF"}) {
    const Value conf = recorded.type() == Type::string ? recorded : document.find(recorded, key);
    if (entries.empty() && conf.type() == Type::string) entries = entries_of(document.string_of(conf));
  }
  std::stable_partition(entries.begin(), entries.end(),
                        [](const ConfEntry& entry) { return entry.key == "large_segment_size_mb"; });

  const auto is_set = [&](Value value) {
    return value.type() == Type::fraction ||
           (value.is_number() && static_cast<std::int64_t>(document.number_of(value)) > 0);
  };
  const Value split = document.find(recorded, "max_split_size");  // in bytes; none is -1, or the largest of its type
  if (split.is_number() && is_set(split) && document.number_of(split) < unused_addresses) {
    entries.push_back({"max_split_size_mb", std::to_string(document.number_of(split) >> 20)});
  }
  if (const Value expandable = document.find(recorded, "expandable_segments"); expandable.is_number()) {
    entries.push_back({"expandable_segments", is_set(expandable) ? "True" : "False"});
  }
  for (const char* key : {"garbage_collection_threshold", "roundup_power2_divisions"}) {
    const Value value = document.find(recorded, key);
    if (value.is_container() ? std::ranges::any_of(document.items_of(value), is_set) : is_set(value)) {
      entries.push_back({key, "set"});
    }
  }
  return entries;
}

}  // namespace

AllocatorSettings parse_alloc_conf(std::string_view conf) {
  // As PyTorch's error and our own remedies print it.
  for (const std::string_view variable : {"PYTORCH_CUDA_ALLOC_CONF=", "PYTORCH_ALLOC_CONF="}) {
    if (conf.starts_with(variable)) conf.remove_prefix(variable.size());
  }
  AllocatorSettings settings;
  for (const ConfEntry& entry : entries_of(conf)) apply_entry(entry, settings);
  check_settings(conf_flag, settings);
  return settings;
}

std::string alloc_conf(const AllocatorSettings& settings) {
  std::string conf;
  if (settings.large_segment_size_mb != AllocatorSettings().large_segment_size_mb) {
    conf += text(",large_segment_size_mb:{}", settings.large_segment_size_mb);
  }
  if (settings.max_split_size_mb) conf += text(",max_split_size_mb:{}", *settings.max_split_size_mb);
  if (settings.expandable_segments) conf += ",expandable_segments:True";
  return conf.erase(0, 1);
}

void read_settings(const Document& document, Value recorded, DeviceHistory& device) {
  for (const ConfEntry& entry : recorded_entries(document, recorded)) {
    try {
      AllocatorSettings changed = device.settings;
      apply_entry(entry, changed);
      check_settings(conf_flag, changed);
      device.settings = changed;
    } catch (const Error&) {
      name_unmodelled(entry.key, device);
    }
  }
  // What the allocator did outweighs what it was told: PyTorch ignores this setting on Windows, and it can be changed.
  const bool maps = std::ranges::count(device.events, Action::segment_map, &Event::action) > 0;
  const bool allocates = std::ranges::count(device.events, Action::segment_alloc, &Event::action) > 0;
  if (maps || allocates) {
    device.settings.expandable_segments = maps;
  } else if (!device.segments.empty()) {
    device.settings.expandable_segments = device.expandable;
  }
  if (maps && allocates) name_unmodelled("a change of expandable_segments during the trace", device);
}

}  // namespace tally::detail::snapshots
