// `tally snapshot FILE`: the verdict on a memory snapshot, in words, as JSON or as a page.
#include "runner/snapshot.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "runner/snapshot_chart.h"
#include "tally/analysis/report/page.h"
#include "tally/engine/core/bytes.h"
#include "tally/engine/core/file.h"

namespace scenarios {
namespace snapshot_command {

using tally::format_bytes;
using Object = nlohmann::ordered_json;

constexpr std::size_t lines_printed = 5, lines_in_json = 50;

struct Options {
  std::string file, report;
  bool json = false, replay = false;
  std::optional<std::int64_t> limit;
};

std::string counted(std::int64_t count, const char* noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

// All that is known of one device.
class Verdict {
 public:
  Verdict(const DeviceHistory& device, const Sites& sites, const Options& options)
      : device_(device), sites_(sites), limit_(options.limit), fatal_(fatal_oom(device)) {
    const std::vector<Life> lives = lives_of(device);
    complete_ = is_complete(device, lives);
    usage_ = usage_of(device, lives, sites);
    growth_ = growth_of(device, lives, sites);
    if (!options.replay) return;
    if (device.events.empty()) declined_ = "there is no trace";
    if (device.expandable)
      declined_ = "the allocator used expandable segments, which map pages on demand; ours does not";
    if (declined_) return;
    replay_ = replay(device, lives);
    if (limit_ && complete_) limited_ = replay(device, lives, limit_);
  }

  std::string words() const {
    std::string out = fmt::format("{}: {}\n", device_.name, headline());
    for (const auto& [label, text] : rows()) out += fmt::format("  {:<10}{}\n", label, text);
    return out;
  }

  Object json() const {
    const bool judged = !growth_.steps.empty();
    Object out = {{"device", device_.name},
                  {"events", device_.events.size()},
                  {"events_passed_over", passed_over()},
                  {"peak_requested_bytes", usage_.peak.requested},
                  {"peak_reserved_bytes", usage_.peak.reserved},
                  {"live_bytes", usage_.live},
                  {"reserved_bytes", usage_.reserved},
                  {"cached_bytes", usage_.cached},
                  {"fragmented_bytes", usage_.fragmented},
                  {"largest_free_block", usage_.largest_free_block},
                  {"expandable", device_.expandable},
                  {"unmodelled", device_.unmodelled.empty() ? Object() : Object(device_.unmodelled)},
                  {"complete", complete_},
                  {"out_of_memory_event", usage_.oom_event ? Object(*usage_.oom_event + 1) : Object()},
                  {"recovered", usage_.oom_event ? Object(!fatal_) : Object()},
                  {"steps", judged ? Object(growth_.steps.size()) : Object()},
                  {"grows", judged ? Object(!growth_.lines.empty()) : Object()},
                  {"growing_lines", json(growth_.lines)},
                  {"peak_lines", json(usage_.peak_lines)},
                  {"live_lines", json(usage_.live_lines)},
                  {"lessons", Object::array()}};
    for (const auto& [name, hint] : lessons()) out["lessons"].push_back(name);
    if (declined_) out["replay"] = {{"allocations", 0}, {"matched", 0}, {"declined", declined_}};
    if (replay_) out["replay"] = {{"allocations", replay_->allocations}, {"matched", replay_->matched}};
    if (limit_) out["replay"]["fits"] = limited_ ? Object(!limited_->failure) : Object();
    if (limited_ && limited_->failure) {
      const Replay::Failure& failure = *limited_->failure;
      const Event event = failure.event < 0 ? Event() : device_.events[failure.event];
      Object& where = out["replay"]["failure"] = place(event.stack);
      where.update({{"allocation", failure.allocation}, {"event", failure.event + 1}, {"bytes", event.size}});
    }
    return out;
  }

  // The same words, as notes under the charts.
  nlohmann::json section() const {
    nlohmann::json run = chart_of(device_, sites_, usage_, growth_);
    const bool bad = !growth_.lines.empty() || fatal_;
    run.update({{"label", ""}, {"verdict", headline()}, {"tone", bad ? "bad" : growth_.steps.empty() ? "" : "good"}});
    for (const auto& [label, text] : rows())
      run["notes"].push_back(label.empty() ? text : fmt::format("{}: {}", label, text));
    const auto found = lessons();
    return tally::detail::page_section(device_.name, nlohmann::json::array({run}), found.empty() ? "" : found[0].first);
  }

 private:
  using Rows = std::vector<std::pair<std::string_view, std::string>>;  // an empty label continues the row above

  Rows rows() const {
    Rows out;
    const auto row = [&](const char* label, const std::string& text) { out.emplace_back(label, text); };
    const auto list = [&](const std::vector<Share>& shares) {
      for (const Share& share : std::span(shares).first(std::min(shares.size(), lines_printed))) {
        const std::string amount =
            share.bytes_per_step > 0 ? format_bytes(share.bytes_per_step) + " a step" : format_bytes(share.bytes);
        row("",
            fmt::format("{:>9} in {:<11} {}", amount, counted(share.blocks, "block"), sites_.describe(share.stack)));
        for (std::size_t i = 1; share.bytes_per_step > 0 && i < sites_.lines(share.stack).size(); ++i) {
          row("", fmt::format("    called from {}:{}", sites_.lines(share.stack)[i].file,
                              sites_.lines(share.stack)[i].line));
        }
      }
      if (shares.size() > lines_printed) row("", "and " + counted(std::ssize(shares) - lines_printed, "more line"));
    };

    row("trace", trace_words());
    if (!complete_) {
      row("", "It does not lead to the final blocks, so the peak may be wrong. Record without skip_actions,");
      row("", "and dump before the recording stops.");
    }
    row("end", device_.segments.empty() && usage_.levels.back().requested > 0
                   ? "unknown: the file lists no segments, so reserved bytes may be too low"
                   : fmt::format("{} reserved: {} live, {} of rounding and {} cached", format_bytes(usage_.reserved),
                                 format_bytes(usage_.live), format_bytes(usage_.reserved - usage_.live - usage_.cached),
                                 format_bytes(usage_.cached)));
    if (!device_.segments.empty())
      row("cache",
          device_.expandable
              ? "expandable segments: empty_cache() can return every wholly free page"
              : fmt::format("{} is fragmented, in segments that are partly in use; the largest free block is {}",
                            format_bytes(usage_.fragmented), format_bytes(usage_.largest_free_block)));
    row("peak", fmt::format("{} live and {} reserved{}", format_bytes(usage_.peak.requested),
                            format_bytes(usage_.peak.reserved), usage_.peak_lines.empty() ? "" : ", allocated by"));
    list(usage_.peak_lines);
    if (const auto at = usage_.oom_event) row("ran out", refusal(*at, usage_.levels[*at]));
    if (usage_.oom_event && !fatal_)
      row("", "The run went on, so the error was caught; a limit need not fit that request.");
    if (!growth_.lines.empty()) {
      row("growth", fmt::format("over {} steps, blocks keep adding up from", growth_.steps.size()));
      list(growth_.lines);
      row("", "A snapshot shows who allocated a block, not who holds it: see where those results go.");
    } else if (!growth_.steps.empty()) {
      row("growth",
          fmt::format("none over {} steps; a leak that keeps no tensor would not show", growth_.steps.size()));
    } else if (complete_) {
      row("growth",
          fmt::format("cannot tell: that takes {} repeated steps, and the trace shows fewer. To record enough, call",
                      Growth::fewest_steps));
      row("", "torch.cuda.memory._record_memory_history(max_entries=1_000_000) before the loop, and");
      row("", "torch.cuda.memory._dump_snapshot(\"snapshot.pickle\") inside it after 12 steps or more");
    }
    if (const auto stack = growth_.steps.empty() ? 0 : device_.events[growth_.steps[0]].stack) {
      row("steps", "counted at " + sites_.describe(stack));
    }
    if (declined_) row("replay", fmt::format("declined: {}", declined_));
    if (replay_) row("replay", replay_words());
    if (limit_) row("limit", limited_ ? limit_words() : "cannot tell from this file");
    for (const auto& [name, hint] : lessons()) row("lesson", fmt::format("{}: docs/lessons.md#{}", hint, name));
    return out;
  }

  std::int64_t passed_over() const {
    return std::ranges::count(device_.events, tally::detail::Action::other, &Event::action);
  }

  std::string headline() const {
    double rate = 0;
    for (const Share& share : growth_.lines) rate += share.bytes_per_step;
    const std::string verdict = rate > 0                 ? fmt::format("GROWS by {} a step", format_bytes(rate))
                                : !complete_             ? "the trace is incomplete, so growth is not judged"
                                : device_.events.empty() ? "no trace to judge growth by"
                                : growth_.steps.empty()  ? "too few steps to judge growth"
                                                         : "flat";
    return verdict + (fatal_             ? ", and ran out of memory"
                      : usage_.oom_event ? ", and recovered from running out of memory"
                                         : "");
  }

  std::string trace_words() const {
    if (device_.events.empty()) return "none, so the peak is only what was live at the end";
    const std::int64_t before = usage_.levels[0].requested;
    const std::int64_t unknown = passed_over();
    return fmt::format("{}{}, starting {}", counted(std::ssize(device_.events), "event"),
                       unknown ? fmt::format(" ({} of other kinds passed over)", unknown) : "",
                       before > 0 ? fmt::format("with {} already live", format_bytes(before)) : "empty");
  }

  std::string refusal(std::int64_t at, const Level& level) const {
    const Event& event = device_.events[at];
    return fmt::format("event {} asks for {}, with {} live and {} reserved, from {}", at + 1, format_bytes(event.size),
                       format_bytes(level.requested), format_bytes(level.reserved), sites_.describe(event.stack));
  }

  std::string replay_words() const {
    const Replay done = replay_.value_or(Replay());
    std::string out = fmt::format("{} of {} addresses predicted", done.matched, done.allocations);
    if (done.first_miss) out += fmt::format("; the first miss is event {}", *done.first_miss + 1);
    if (!device_.unmodelled.empty()) out += fmt::format(". The run used {}, which ours lacks", device_.unmodelled);
    return out;
  }

  std::string limit_words() const {
    const Replay done = limited_.value_or(Replay());
    const std::string limit = format_bytes(limit_.value_or(0));
    if (!done.failure) {
      return fmt::format("{}fits in {}, with at most {} reserved; leave room for the CUDA context too",
                         fatal_ ? "as far as it got, it " : "", limit, format_bytes(done.peak_reserved));
    }
    if (done.failure->event < 0) {
      return fmt::format("does not fit in {}: segments of {} are in use before the trace begins", limit,
                         format_bytes(done.failure->level.reserved));
    }
    return fmt::format("does not fit in {}: it fails at allocation {}, where {}", limit, done.failure->allocation,
                       refusal(done.failure->event, done.failure->level));
  }

  // The holder is unknown, so these go by the look of what grows.
  std::vector<std::pair<const char*, const char*>> lessons() const {
    std::vector<std::pair<const char*, const char*>> found;
    const std::vector<Share>& lines = growth_.lines;
    if (!lines.empty() && lines[0].bytes <= 64 * lines[0].blocks) {
      found = {{"logged-losses", "scalars pile up when losses are kept in a list"},
               {"accumulated-loss", "or when they are summed with their graphs"}};
    } else if (lines.size() > 1) {
      found = {{"hidden-state", "several lines grow when a graph is carried from step to step"},
               {"eval-with-grad", "or when outputs are kept with their graphs"}};
    } else if (lines.size() == 1) {
      found = {{"hook-pile-up", "one line grows when a list or a hook keeps its results"},
               {"pinned-view", "or when a small view of each is kept"}};
    } else if (!growth_.steps.empty()) {
      const Level first = std::ranges::max(std::span(usage_.levels).first(growth_.steps[1]), {}, &Level::requested);
      if (usage_.peak.requested - first.requested > first.requested / 10)
        found = {{"warm-up", "a higher peak after the first step is no leak"}};
    }
    const auto at = usage_.oom_event;
    const auto unused = [](const Level& level) { return level.reserved - level.requested; };
    if (at ? std::cmp_greater_equal(unused(usage_.levels[*at]) + device_.events[*at].address, device_.events[*at].size)
           : usage_.fragmented > std::max<std::int64_t>(usage_.peak.reserved / 4, 64 << 20)) {
      found.emplace_back("fragmentation", "much is free but in pieces");
    }
    return found;
  }

  static Object place(const Frame& frame) { return {{"file", frame.file}, {"line", frame.line}, {"name", frame.name}}; }

  Object place(std::uint32_t stack) const {
    const std::span<const Frame> lines = sites_.lines(stack);
    Object out = lines.empty() ? Object{{"file", nullptr}, {"line", nullptr}, {"name", nullptr}} : place(lines[0]);
    out["callers"] = Object::array();
    for (std::size_t i = 1; i < lines.size(); ++i) out["callers"].push_back(place(lines[i]));
    return out;
  }

  Object json(const std::vector<Share>& shares) const {
    Object out = Object::array();
    for (const Share& share : std::span(shares).first(std::min(shares.size(), lines_in_json))) {
      out.push_back(place(share.stack));
      out.back().update({{"bytes", share.bytes}, {"blocks", share.blocks}});
      if (share.bytes_per_step > 0) out.back()["bytes_per_step"] = share.bytes_per_step;
    }
    return out;
  }

  const DeviceHistory& device_;
  const Sites& sites_;
  std::optional<std::int64_t> limit_, fatal_;
  bool complete_;
  const char* declined_ = nullptr;  // why there is no replay
  Usage usage_;
  Growth growth_;
  std::optional<Replay> replay_, limited_;
};

// The devices' figures, and their sums.
Object summary(const std::vector<Verdict>& verdicts, const Options& options) {
  Object out = {{"events", 0}, {"peak_requested_bytes", 0}, {"peak_reserved_bytes", 0}, {"grows", nullptr}};
  if (options.replay) out["replay"] = {{"allocations", 0}, {"matched", 0}};
  if (options.limit) out["replay"]["fits"] = verdicts.empty() ? Object() : Object(true);
  Object devices = Object::array();
  const auto add = [](Object& sum, const Object& part, const char* key) {
    sum[key] = sum[key].get<std::int64_t>() + part[key].get<std::int64_t>();
  };
  for (const Verdict& verdict : verdicts) {
    const Object& device = devices.emplace_back(verdict.json());
    for (const char* key : {"events", "peak_requested_bytes", "peak_reserved_bytes"}) add(out, device, key);
    if (out["grows"] != true && !device["grows"].is_null()) out["grows"] = device["grows"];
    if (!options.replay) continue;
    Object& replay = out["replay"];
    for (const char* key : {"allocations", "matched"}) add(replay, device["replay"], key);
    for (const char* key : {"declined", "failure"}) {
      if (device["replay"].contains(key) && !replay.contains(key)) replay[key] = device["replay"][key];
    }
    // One device that does not fit decides it; otherwise one that cannot be told does.
    if (options.limit && replay["fits"] != false && device["replay"]["fits"] != true)
      replay["fits"] = device["replay"]["fits"];
  }
  out["devices"] = std::move(devices);
  return out;
}

void explain(const Options& options) try {
  if (std::error_code unknown; std::filesystem::equivalent(options.report, options.file, unknown)) {
    throw tally::Error("[--report] expected a file other than the snapshot, got " + options.report);
  }
  const Snapshot snapshot = read_snapshot(options.file);
  const Sites sites(snapshot);
  std::vector<Verdict> verdicts;
  verdicts.reserve(snapshot.devices.size());
  for (const DeviceHistory& device : snapshot.devices) verdicts.emplace_back(device, sites, options);

  if (!options.report.empty()) {
    nlohmann::json sections = nlohmann::json::array();
    for (const Verdict& verdict : verdicts) sections.push_back(verdict.section());
    tally::detail::write_file(options.report, tally::detail::page_html(sections), "--report");
  }
  if (options.json) return fmt::print("{}\n", summary(verdicts, options).dump());
  if (verdicts.empty()) fmt::print("The snapshot is empty: no device had reserved memory, and there is no trace.\n");
  for (const Verdict& verdict : verdicts) fmt::print("{}{}", &verdict == verdicts.data() ? "" : "\n", verdict.words());
  if (!options.report.empty())
    fmt::print("\nThe report is in {}\n", std::filesystem::absolute(options.report).string());
} catch (const std::bad_alloc&) {
  throw tally::Error(
      fmt::format("[snapshot] {}: expected contents that fit in this machine's memory, got more", options.file));
}

}  // namespace snapshot_command

CLI::App* add_snapshot_command(CLI::App& app) {
  const auto options = std::make_shared<snapshot_command::Options>();
  CLI::App* command = app.add_subcommand("snapshot", "Judge a file from torch.cuda.memory._dump_snapshot()");
  command->add_option("FILE", options->file, "A pickle or JSON, gzipped or not")->required();
  command->add_flag("--replay", options->replay,
                    "Feed the trace to our allocator, and count the addresses it predicts");
  const auto set_limit = [options](const std::string& text) {
    options->replay = true;
    options->limit = tally::parse_bytes(text);
    if (options->limit >= 1024) return;
    throw tally::Error("[--memory-limit] expected a size with a unit, such as 16GiB, got " + text);
  };
  command->add_option_function<std::string>("--memory-limit", set_limit, "Replay: would it fit in this, such as 16GiB?")
      ->type_name("SIZE");
  const auto set_report = [options](const std::string& path) {
    tally::detail::check_writable(options->report = path, "--report");
  };
  command->add_option_function<std::string>("--report", set_report, "Also write a page with charts and the lesson")
      ->type_name("FILE.html");
  command->add_flag("--json", options->json, "Print one object, and nothing else");
  command->footer("Exit 0: the file was read, whatever it shows. 2: bad usage or input.");
  return command->callback([options] { snapshot_command::explain(*options); });
}

std::string snapshot_beside(const std::filesystem::path& first, const char* scenario, bool leaky) {
  if (!std::filesystem::is_regular_file(first)) return first;  // none, or a pipe or a device
  return first.parent_path() / fmt::format("{}-{}-{}{}", first.stem().string(), scenario, leaky ? "leaky" : "fixed",
                                           first.extension().string());
}

}  // namespace scenarios
