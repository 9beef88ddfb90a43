// `tally snapshot FILE`: its flags, and printing. It needs no tensor or scenario, so any front end can compile it.
#include "snapshot.h"

#include <fmt/format.h>
#include <unistd.h>

#include <filesystem>
#include <memory>

#include "memory_limit.h"
#include "tally/analysis/report/colour.h"
#include "tally/analysis/snapshot/settings.h"
#include "tally/analysis/snapshot/verdict_json.h"
#include "tally/analysis/snapshot/verdict_page.h"
#include "tally/analysis/snapshot/verdict_text.h"
#include "tally/engine/core/file.h"

namespace cli {
namespace {

namespace snapshots = tally::detail::snapshots;

struct SnapshotRequest {
  std::string file, report;
  bool json = false;
  snapshots::VerdictOptions options;
};

void explain(const SnapshotRequest& request) try {
  if (std::error_code unknown; std::filesystem::equivalent(request.report, request.file, unknown)) {
    throw tally::Error("[--report] expected a file other than the snapshot, got " + request.report);
  }
  const snapshots::Snapshot snapshot = snapshots::read_snapshot(request.file);
  const snapshots::Sites sites(snapshot);
  const std::vector<snapshots::Verdict> verdicts = snapshots::judge(snapshot, sites, request.options);

  if (!request.report.empty()) {
    tally::detail::write_file(request.report, tally::detail::page_html(snapshots::verdict_page(verdicts)), "--report");
  }
  if (request.json) return fmt::print("{}\n", snapshots::verdict_json(verdicts, request.options));
  fmt::print("{}", tally::detail::coloured(snapshots::verdict_text(verdicts), STDOUT_FILENO));
  if (!request.report.empty())
    fmt::print("\nThe report is in {}\n", std::filesystem::absolute(request.report).string());
} catch (const std::bad_alloc&) {
  throw tally::Error(
      fmt::format("[snapshot] {}: expected contents that fit in this machine's memory, got more", request.file));
}

}  // namespace

CLI::App* add_snapshot_command(CLI::App& app) {
  const auto request = std::make_shared<SnapshotRequest>();
  CLI::App* command = app.add_subcommand("snapshot", "Judge a file from torch.cuda.memory._dump_snapshot()");
  command->add_option("FILE", request->file, "A pickle or JSON, gzipped or not")->required();
  command->add_flag("--replay", request->options.replay,
                    "Feed the trace to our allocator, and count the addresses it predicts");
  const auto set_limit = [request](const std::string& text) {
    request->options.limit = parse_memory_limit(text, "16GiB");
  };
  command->add_option_function<std::string>("--memory-limit", set_limit, "Replay: would it fit in this, such as 16GiB?")
      ->type_name("SIZE");
  const auto set_settings = [request](const std::string& text) {
    request->options.settings = snapshots::parse_alloc_conf(text);
  };
  command
      ->add_option_function<std::string>(
          "--alloc-conf", set_settings,
          "Replay as if PYTORCH_CUDA_ALLOC_CONF were this, such as expandable_segments:True")
      ->type_name("SETTINGS");
  const auto set_report = [request](const std::string& path) {
    tally::detail::check_writable(request->report = path, "--report");
  };
  command->add_option_function<std::string>("--report", set_report, "Also write a page with charts and the lesson")
      ->type_name("FILE.html");
  command->add_flag("--json", request->json, "Print one object, and nothing else");
  command->footer("Exit 0: the file was read, whatever it shows. 2: bad usage or input.");
  return command->callback([request] {
    request->options.replay |= request->options.limit || request->options.settings;
    explain(*request);
  });
}

}  // namespace cli
