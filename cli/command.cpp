// The command lines of `tally` and of each tally-SCENARIO.
#include "command.h"

#include <fmt/format.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <cstring>
#include <filesystem>
#include <limits>

#include <CLI/CLI.hpp>

#include "memory_limit.h"
#include "row.h"
#include "snapshot.h"
#include "tally/analysis/report/lessons.h"
#include "tally/analysis/snapshot/settings.h"
#include "tally/engine/core/file.h"

namespace cli {
namespace {

enum ExitCode : int { all_as_expected = 0, unexpected = 1, bad_input = 2 };

struct Request {
  std::vector<std::string> names;
  std::vector<bool> variants = {true, false};  // leaky or not
  Settings settings;
  int threads = 0;
  bool json = false;
  bool details = false;
  std::string report;
};

template <class T>
T whole_number(const std::string& text, T least, T most) {
  T value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error == std::errc() && *end == '\0' && value >= least && value <= most) return value;
  throw Error(fmt::format("expected a whole number from {} to {}, got \"{}\"", least, most, text));
}

void check_choice(const std::string& text, std::initializer_list<const char*> choices) {
  std::string list;
  for (const char* choice : choices) {
    if (text == choice) return;
    list += (list.empty() ? "" : " or ") + std::string(choice);
  }
  throw Error(fmt::format("expected {}, got \"{}\"", list, text));
}

bool is_scenario(const std::string& name) { return std::ranges::count(catalogue(), name, &Scenario::name) > 0; }

std::string data_readers() {
  std::string list;
  for (const Scenario* scenario : catalogue()) {
    if (scenario->reads) list += fmt::format("{}{}: {}", list.empty() ? "" : ", ", scenario->name, scenario->reads);
  }
  return list;
}

void add_flags(CLI::App& app, Request& request) {
  // Every value's error names its flag.
  const auto option = [&](const char* flag, const char* kind, const std::string& help,
                          const std::function<void(const std::string&)>& read) {
    const auto named = [=](const std::string& text) {
      try {
        if (text.starts_with("--")) throw Error(fmt::format("expected {}, got the flag {}", kind, text));
        read(text);
      } catch (const Error& error) {
        const std::string message = error.what();
        throw Error(fmt::format("[{}] {}", flag, message.substr(message[0] == '[' ? message.find(' ') + 1 : 0)));
      }
    };
    app.add_option_function<std::string>(flag, named, help)->type_name(kind);
  };
  Settings& settings = request.settings;
  option("--variant", "leaky|fixed|both", "Which to run (both)", [&](const std::string& text) {
    check_choice(text, {"leaky", "fixed", "both"});
    if (text != "both") request.variants = {text == "leaky"};
  });
  option("--device", "cpu|cuda[:N]|meta", "Where to run (cpu); meta predicts memory and does no arithmetic",
         [&](const std::string& text) { settings.device = Device(text); });
  option("--size", "small|full", "full is the reporter's size (small)", [&](const std::string& text) {
    check_choice(text, {"small", "full"});
    settings.full = text == "full";
  });
  option("--steps", "N", "Steps to run, 12 or more (30)", [&](const std::string& text) {
    settings.steps = whole_number<std::int64_t>(text, detail::fewest_steps, 1'000'000'000);
  });
  option("--memory-limit", "SIZE", "Each device's capacity, such as 12GiB",
         [&](const std::string& text) { settings.memory_limit = parse_memory_limit(text, "12GiB"); });
  option("--alloc-conf", "SETTINGS", "The allocator's, as in PYTORCH_CUDA_ALLOC_CONF, such as max_split_size_mb:128",
         [&](const std::string& text) { settings.allocator = detail::snapshots::parse_alloc_conf(text); });
  option("--data", "PATH", data_readers() + " (generated data)", [&](const std::string& text) {
    if (text.empty()) throw Error("expected a path, got an empty one");
    settings.data = text;
  });
  option("--snapshot", "FILE", "Save the allocators' history for PyTorch's viewers: a pickle, or .json",
         [&](const std::string& text) { detail::check_writable(settings.snapshot = text); });
  option("--threads", "N", "CPU threads (all)",
         [&](const std::string& text) { request.threads = whole_number(text, 1, 1024); });
  option("--seed", "N", "Seed for weights and data (0)", [&](const std::string& text) {
    settings.seed = whole_number<std::uint64_t>(text, 0, std::numeric_limits<std::uint64_t>::max());
  });
  option("--replicas", "N", "data-parallel: replicas, up to 32 (4)",
         [&](const std::string& text) { settings.replicas = whole_number(text, 1, 32); });
  option("--report", "FILE.html", "Also write a page with charts, holders and lessons", [&](const std::string& text) {
    if (is_scenario(text)) throw Error("expected a file's name, got the scenario " + text);
    detail::check_writable(text);
    request.report = text;
  });
  app.add_flag("--free-running", settings.free_running, "hidden-state: feed the decoders their own guesses");
  app.add_flag("--no-backward", settings.no_backward, "conv-backward: the reporter's control, forward only");
  app.add_flag("--details", request.details, "Print every note and finding, as when a scenario is named");
  app.add_flag("--json", request.json, "Print an array of reports, and nothing else");
}

// Where a run after the first saves its snapshot: a.pickle becomes a-SCENARIO-VARIANT.pickle.
std::string snapshot_beside(const std::filesystem::path& first, const Job& job) {
  if (!std::filesystem::is_regular_file(first)) return first;  // none, or a pipe or a device
  return first.parent_path() / fmt::format("{}-{}-{}{}", first.stem().string(), job.scenario->name, job.variant(),
                                           first.extension().string());
}

int run_scenarios(const Request& request) {
  std::vector<const Scenario*> chosen;
  for (const std::string& name : request.names) {
    if (const Scenario* scenario = &find_scenario(name); std::ranges::count(chosen, scenario) == 0)
      chosen.push_back(scenario);
  }
  if (chosen.empty()) chosen.assign(catalogue().begin(), catalogue().end());
  if (!request.settings.data.empty() &&
      (request.names.empty() || std::none_of(chosen.begin(), chosen.end(), std::mem_fn(&Scenario::reads)))) {
    throw Error(fmt::format("[--data] expected a scenario that reads data ({}), got {}", data_readers(),
                            request.names.empty() ? "none named" : chosen[0]->name));
  }

  std::vector<Row> rows;
  const bool alone = chosen.size() * request.variants.size() == 1;  // then a debugger need follow no fork
  for (const Scenario* scenario : chosen) {
    for (const bool leaky : request.variants) {
      Job job = {scenario, request.settings, request.threads, !request.report.empty()};
      job.settings.leaky = leaky;
      if (!rows.empty()) job.settings.snapshot = snapshot_beside(job.settings.snapshot, job);
      rows.push_back(alone ? run_here(job) : run_in_own_process(job));
    }
  }
  const bool overview = request.names.empty() && !request.details;
  (request.json ? print_json : overview ? print_overview : print_table)(rows);
  if (!request.report.empty()) {
    write_report(rows, request.report);
    if (!request.json) fmt::print("\nThe report is in {}\n", std::filesystem::absolute(request.report).string());
  }
  return std::all_of(rows.begin(), rows.end(), std::mem_fn(&Row::as_expected)) ? all_as_expected : unexpected;
}

int parse_and_run(int argc, char** argv, const char* only) {
  Request request;
  CLI::App app(only ? detail::lesson_summary(only)
                    : "Reproduces memory leaks in training loops, and proves the fixes flat");
  app.set_version_flag("--version", "tallygrad " TALLY_VERSION);
  app.footer("Exit 0: every variant behaved as its scenario says. 1: one did not. 2: bad usage or input.");
  CLI::App *list = nullptr, *snapshot = nullptr;
  if (only) {
    request.names = {only};
    add_flags(app, request);
  } else {
    list = app.add_subcommand("list", "List the scenarios");
    CLI::App* run = app.add_subcommand("run", "Run scenarios, each variant in a process of its own");
    run->add_option("SCENARIO", request.names, "Which to run (all)");
    add_flags(*run, request);
    snapshot = add_snapshot_command(app);
    app.require_subcommand(0, 1);
    if (argc > 1 && is_scenario(argv[1]))
      throw Error(fmt::format("[usage] expected a command, got a scenario. Did you mean `tally run {}`?", argv[1]));
  }
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& help) {
    return app.exit(help);
  } catch (const CLI::ParseError& error) {
    throw Error(fmt::format("[usage] {}. --help lists what is expected", error.what()));
  }

  if (list && app.get_subcommands().empty())
    throw Error("[usage] expected list, run or snapshot, got none\n" + app.help());
  if (snapshot && snapshot->parsed()) return all_as_expected;
  if (!list || !list->parsed()) return run_scenarios(request);
  for (const Scenario* scenario : catalogue())
    fmt::print("{:<27}{}\n", scenario->name, detail::lesson_summary(scenario->name));
  return all_as_expected;
}

}  // namespace

int command_main(int argc, char** argv, const char* only) {
  try {
    const int code = parse_and_run(argc, argv, only);
    if (std::fflush(stdout) != 0) throw Error(fmt::format("[output] could not write: {}", std::strerror(errno)));
    return code;
  } catch (const std::exception& error) {
    fmt::print(stderr, "tally: {}\n", error.what());
    return dynamic_cast<const Error*>(&error) ? bad_input : unexpected;
  }
}

}  // namespace cli
