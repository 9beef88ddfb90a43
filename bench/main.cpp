// The tally-bench command.
#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdio>
#include <string>
#include <vector>

#include "workloads.h"

namespace {

struct Request {
  std::vector<std::string> names;
  std::string device = "cpu";
  int threads = 2;
  int steps = 30;
  int batch_scale = 1;
  bool json = false;
  bool turns = false;
  bool cudnn_benchmark = false;
};

const bench::Workload& workload_named(const std::string& name) {
  return *std::ranges::find(bench::workloads(), name, &bench::Workload::name);
}

void print_json(const Request& request, const bench::Setting& setting) {
  for (const std::string& name : request.names) {
    const auto print = [&](const bench::Measurement& result) {
      fmt::print("{{\"workload\": \"{}\", \"ms_per_step\": {:.3f}, \"peak_bytes\": {}}}\n", name, result.ms_per_step,
                 result.peak_bytes);
      std::fflush(stdout);
      return request.turns && std::getchar() != EOF;
    };
    if (request.turns) {
      bench::measure(workload_named(name), setting, request.steps, print);
    } else {
      print(bench::measure(workload_named(name), setting, request.steps));
    }
  }
}

void print_table(const Request& request, const bench::Setting& setting) {
  if (setting.device.type() == tally::DeviceType::meta)
    throw tally::Error("[--device] meta does no arithmetic to time; --json gives its peak memory");
  const bench::Ceilings ceilings = bench::measure_ceilings(setting.device);
  fmt::print("Ceilings on {}: matrix product {:.0f} GFLOP/s, memory {:.1f} GB/s\n\n", request.device,
             ceilings.flops_per_second / 1e9, ceilings.bytes_per_second / 1e9);
  fmt::print("{:<27}{:>10}{:>10}{:>10}{:>10}  {}\n", "workload", "ms a step", "peak MB", "floor ms", "distance",
             "set by");
  for (const std::string& name : request.names) {
    const bench::Measurement result = bench::measure(workload_named(name), setting, request.steps);
    const double arithmetic = 1e3 * result.flops / ceilings.flops_per_second;
    const double memory = 1e3 * result.bytes / ceilings.bytes_per_second, floor = std::max(arithmetic, memory);
    fmt::print("{:<27}{:>10.2f}{:>10.1f}", name, result.ms_per_step, result.peak_bytes / 1e6);
    if (floor > 0) {
      fmt::print("{:>10.2f}{:>9.1f}x  {}", floor, result.ms_per_step / floor,
                 arithmetic > memory ? "arithmetic" : "memory");
    }
    fmt::print("\n");
    std::fflush(stdout);
  }
}

}  // namespace

int main(int argc, char** argv) {
  std::vector<std::string> all;
  for (const bench::Workload& workload : bench::workloads()) all.emplace_back(workload.name);

  Request request;
  CLI::App app("Times a step of each workload, and gives its peak memory and its distance from the machine's floor.");
  app.option_defaults()->always_capture_default();
  app.add_option("workloads", request.names, "All of them, if none is named")->check(CLI::IsMember(all));
  app.add_option("--device", request.device, "cpu or cuda[:N]");
  app.add_option("--threads", request.threads, "CPU threads")->check(CLI::Range(1, 1024));
  app.add_option("--steps", request.steps, "Timed steps, after three to warm up; fewer once they have taken 2 s")
      ->check(CLI::Range(1, 1000000));
  app.add_option("--batch-scale", request.batch_scale, "Multiplies each batch")->check(CLI::Range(1, 1000));
  app.add_flag("--json", request.json, "One JSON object a line, as bench/peer.py prints");
  app.add_flag("--turns", request.turns, "Measure briefly, and again for each byte of input")->needs("--json");
  app.add_flag("--cudnn-benchmark", request.cudnn_benchmark, "Time cuDNN's algorithms, as cuda::set_benchmark does");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  if (request.names.empty()) request.names = all;

  try {
    tally::set_num_threads(request.threads);
    tally::cuda::set_benchmark(request.cudnn_benchmark);
    (request.json ? print_json : print_table)(request, {tally::Device(request.device), request.batch_scale});
  } catch (const std::exception& error) {
    fmt::print(stderr, "tally-bench: {}\n", error.what());
    return dynamic_cast<const tally::Error*>(&error) ? 2 : 1;
  }
}
