#include <atomic>
#include <map>
#include <random>
#include <thread>

#include "data/files.h"
#include "scenario.h"
#include "snapshot/traces.h"

namespace {

struct Recording {
  explicit Recording(std::int64_t entries = 1'000'000) {
    set_memory_caching(true);
    record_memory_history({.max_entries = entries});
  }
  ~Recording() {
    record_memory_history({.enabled = false});
    set_memory_caching(caching);
    empty_cache();
  }

  Judged judged(const std::string& name = "a.pickle") const {
    dump_snapshot(folder.path() + "/" + name);
    return Judged(read_snapshot(folder.path() + "/" + name));
  }

  bool caching = memory_caching();
  test::ScratchFolder folder;
};

const Device last_device = "meta:63";

void churn(std::vector<Tensor>& held, std::mt19937& random) {
  const auto elements = static_cast<std::int64_t>(1 + random() % (random() % 4 ? 100'000 : 6'000'000));
  held[random() % held.size()] = zeros({elements}, {.device = last_device});
}

}  // namespace

TEST_CASE("a recording gives the allocator's own figures, and replays exactly", "[history]") {
  const Recording recording;
  reset_peak_memory_stats(last_device);
  std::vector<Tensor> held(40);
  std::mt19937 random(2);
  for (int i = 0; i < 2000; ++i) {
    churn(held, random);
    if (i % 300 == 0) empty_cache();
  }
  const Judged judged = recording.judged(GENERATE("a.pickle", "a.JSON"));
  const MemoryStats stats = memory_stats(last_device);
  CHECK(judged.device.name == "meta:63");
  CHECK(judged.usage.peak.requested == stats.requested_bytes.peak);
  CHECK(judged.usage.peak.reserved == stats.reserved_bytes.peak);
  CHECK(judged.usage.live == stats.requested_bytes.current);
  CHECK(judged.usage.fragmented == stats.inactive_split_bytes);
  CHECK(replay(judged.device, judged.lifetimes).matched == 2000);
}

TEST_CASE("the oldest entries go first, and live blocks keep their lines", "[history]") {
  const Recording recording(10);
  const Tensor old = zeros({1000}, {.device = last_device});
  for (int i = 0; i < 50; ++i) zeros({10}, {.device = last_device});
  const Judged judged = recording.judged();
  CHECK(judged.device.events.size() == 15);  // a free is two events
  CHECK(contains(described(judged.usage.live_lines.at(0)), "const Tensor old"));
  CHECK(replay(judged.device, judged.lifetimes).matched == 5);
  CHECK_ERROR(record_memory_history({.max_entries = 0}), "max_entries of 1 or more");
  CHECK_ERROR(dump_snapshot(recording.folder.path()), "got a folder");
}

TEST_CASE("recording is not itself growth", "[history]") {
  const Recording recording;
  CHECK_FALSE(check_growth([] { (ones({8}) + 1).sum(); }, {.steps = 200}).grows());
}

TEST_CASE("a snapshot's trace ends at its segments while another thread allocates", "[history]") {
  const Recording recording(200);
  std::atomic<int> done = 0;
  const std::jthread other([&](const std::stop_token& stop) {
    std::vector<Tensor> held(10);
    for (std::mt19937 random(3); !stop.stop_requested(); ++done) churn(held, random);
  });
  while (done == 0) std::this_thread::yield();
  for (int i = 0; i < 20; ++i) {
    const Judged judged(take_snapshot());
    CHECK(judged.usage.levels.back().requested == judged.usage.live);
  }
}

TEST_CASE("read back, each scenario whose tensors leak grows at the line that allocates them", "[scenarios]") {
  const std::map<std::string, std::string> allocating = {
      {"hidden-state", "encoder(table(sentence)"},
      {"batchnorm-double-backward", ".create_graph = true"},
      {"logged-losses", "mse_loss("},
      {"eval-with-grad", "task.model(input)"},
      {"kv-cache", "cache = cat("},
      {"create-graph", "loss.backward("},
      {"context-cycle", "inputs[0].tanh()"},
      {"hook-pile-up", "model[1](model[0](input))"},
      {"pinned-view", "model[1](model[0](input))"},
  };
  const test::ScratchFolder folder;
  const std::string file = folder.path() + "/a.pickle";
  int devices = 16;  // each scenario has its own, since what an earlier one has lost would pass for weights
  for (const scenarios::Scenario* scenario : scenarios::catalogue()) {
    const Device own("meta:" + std::to_string(devices++));
    for (const bool leaky : {false, true}) {
      CAPTURE(scenario->name, leaky);
      const scenarios::Result result =
          scenarios::Run::of(*scenario, {.leaky = leaky, .device = own, .steps = 12, .trace = false, .snapshot = file});
      const Snapshot snapshot = read_snapshot(file);
      const Sites sites(snapshot);
      std::string growing;
      for (const DeviceHistory& device : snapshot.devices) {
        const Growth growth = judge(device, sites).growth;
        if (!growth.lines.empty()) growing += described(growth.lines[0]);
      }
      const bool leaks = (leaky || result.allowed_bytes_per_step > 0) && allocating.contains(scenario->name);
      CHECK(leaks == (result.report.per_step().tensor_bytes > 0));
      CAPTURE(growing);
      CHECK((leaks ? contains(growing, allocating.at(scenario->name)) : growing.empty()));
    }
  }
}
