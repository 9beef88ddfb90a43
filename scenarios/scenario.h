// What a scenario is, and what it is given.
#pragma once

#include <tally/tally.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace scenarios {

using namespace tally;

struct Settings {
  bool leaky = true;
  Device device = {};
  bool full = false;  // the reporter's size
  bool tiny = false;  // for the soak test
  std::optional<std::int64_t> steps = {};
  std::optional<std::int64_t> memory_limit = {};  // of each device
  std::string data = {};
  std::uint64_t seed = 0;
  int replicas = 4;           // data-parallel
  bool free_running = false;  // hidden-state
  bool no_backward = false;   // conv-backward
  bool trace = true;
  std::string snapshot = {};                        // where to save one
  std::optional<AllocatorSettings> allocator = {};  // of each device
};

struct Result {
  GrowthReport report;
  Device device;
  double loss_sum = 0;                             // of all steps, where the scenario logs it
  std::optional<std::int64_t> out_of_memory_step;  // counted from 1
  std::int64_t allowed_bytes_per_step = 0;         // the growth that the scenario means to have
  bool as_expected = false;
  std::vector<std::string> notes;

  // The report's findings, without the lines that called the scenario, which are no part of its lesson.
  std::vector<Finding> findings() const;
};

class Run;

struct Scenario {
  const char* name;  // also its heading in docs/lessons.md
  void (*script)(Run&);
  const char* reads = nullptr;  // what --data is to it
  std::int64_t full_steps = 30;
  void (*afterword)(Run&) = nullptr;    // runs after the verdict, even if memory ran out
  void (*adjust)(Settings&) = nullptr;  // for one that only makes sense on a certain device
};

inline void on_a_12_gib_card(Settings& settings) {
  settings.device = {DeviceType::meta, settings.device.index()};
  settings.memory_limit = std::int64_t{12} << 30;
}

using Progress = std::function<void(std::int64_t done, std::int64_t total)>;

// One variant of one scenario, under way.
class Run : public Settings {
 public:
  // Runs it in this process. Running out of memory is a result; any other error is thrown.
  static Result of(const Scenario& scenario, Settings settings, const Progress& progress = {});

  // The training loop is `while (run.next_step())`. Memory is measured between steps.
  bool next_step();
  std::int64_t step() const { return step_; }  // counted from 1
  std::int64_t last_step() const { return total_; }
  // Adds up the losses as plain numbers, so that the two variants can be compared.
  void log(const Tensor& loss) { result_.loss_sum += loss.item(); }

  // One of a scenario's sizes, as the settings want it.
  std::int64_t size(std::int64_t at_full, std::int64_t at_small) const {
    return full ? at_full : tiny ? (at_small + 7) / 8 : at_small;
  }
  // One device for each replica, starting from the one asked for.
  std::vector<Device> replica_devices();
  // On a GPU, a clause with the driver's own figure, which also counts the CUDA context and other processes.
  std::string driver_figure() const;
  // A line for the reader, under the table.
  void note(std::string line) { result_.notes.push_back(std::move(line)); }
  // For a leaky variant that turns out not to be.
  void expect_no_growth() { should_grow_ = false; }
  // For tensors that grow on purpose. Call it before the loop. Graphs that pile up are still a leak.
  void allow_growth(std::int64_t bytes_per_step) { result_.allowed_bytes_per_step = bytes_per_step; }
  // For one that must run out of memory without growing. It catches the error, and hands it to `ran_out`.
  void expect_out_of_memory() { should_run_out_ = true; }
  void ran_out(const OutOfMemory& error);

  Run(const Run&) = delete;
  Run& operator=(const Run&) = delete;
  ~Run();

 private:
  Run(const Settings& settings, std::int64_t total, Progress progress);
  void apply_limit(Device target);
  void save_snapshot();

  std::int64_t total_;
  Progress progress_;
  bool should_grow_;
  bool should_run_out_ = false;
  std::int64_t step_ = 0;
  std::optional<GrowthMonitor> monitor_;
  std::vector<std::pair<Device, std::optional<std::int64_t>>> outer_limits_;
  std::vector<std::pair<Device, AllocatorSettings>> outer_settings_;
  Result result_;
};

std::span<const Scenario* const> catalogue();
// If there is none of that name, it throws, and suggests the nearest.
const Scenario& find_scenario(const std::string& name);

}  // namespace scenarios
