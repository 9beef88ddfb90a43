// What it costs to be able to name the holder: the observer while it is off, a monitor, and a diagnosis.
#include <fmt/format.h>
#include <tally/tally.h>

#include <algorithm>
#include <chrono>
#include <functional>
#include <limits>

#include "workloads.h"

using namespace tally;

namespace {

double fastest_seconds(int tries, const std::function<void()>& work) {
  double best = std::numeric_limits<double>::max();
  for (int i = 0; i < tries; ++i) {
    const auto start = std::chrono::steady_clock::now();
    work();
    best = std::min(best, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  return best;
}

// While the observer is off, each of these events is one load and one branch.
struct EventCounter final : detail::Observer {
  using Handle = detail::Handle;
  void handle_set(const Handle& /*handle*/, const Object* /*old*/, const Handle* /*source*/,
                  bool /*moved*/) noexcept override {
    ++events;
  }
  void handle_destroyed(const Handle& /*handle*/) noexcept override { ++events; }
  void object_made(const Object& /*object*/) noexcept override { ++events; }
  void object_dying(const Object& /*object*/) noexcept override { ++events; }
  void history_used(const Handle& /*input*/, const Object& /*node*/) noexcept override { ++events; }
  void history_rewritten(const Object& /*tensor*/) noexcept override { ++events; }
  void operation_begins(const char* /*name*/, const Object* /*node*/) noexcept override { ++events; }
  void operation_reads(const Handle& /*tensor*/) noexcept override { ++events; }
  void operation_writes(const Object& /*storage*/) noexcept override { ++events; }
  void node_ran(const Object& /*node*/) noexcept override { ++events; }
  void operation_ends() noexcept override { ++events; }
  std::int64_t events = 0;
};

double seconds_per_check() {
  constexpr int checks = 1 << 22;
  return fastest_seconds(9,
                         [] {
                           _Pragma("GCC unroll 16") for (int i = 0; i < checks; ++i) {
                             if (detail::Observer* watcher = detail::observer()) [[unlikely]]
                               watcher->operation_ends();
                           }
                         }) /
         checks;
}

// The difference is far below the noise between two builds, so it is counted and priced instead.
void price_observer(const char* name, const std::function<void()>& step) {
  const double whole = fastest_seconds(50, step), each = seconds_per_check();
  EventCounter counter;
  detail::active_observer = &counter;
  step();
  detail::active_observer = nullptr;
  fmt::print("observer off, {}: {} checks of {:.2f} ns in a step of {:.3f} ms, {:.2f}%\n", name, counter.events,
             each * 1e9, whole * 1e3, 100 * each * static_cast<double>(counter.events) / whole);
}

// `loop(monitor)` runs a whole loop, with or without one. The figure is the median of several alternations.
void price_monitor(const char* name, int rounds, const std::function<void(GrowthMonitor*)>& loop) {
  std::vector<double> ratios;
  double alone = 0;
  for (int round = 0; round < rounds; ++round) {
    alone = fastest_seconds(1, [&] { loop(nullptr); });
    ratios.push_back(fastest_seconds(1,
                                     [&] {
                                       GrowthMonitor monitor;
                                       loop(&monitor);
                                     }) /
                     alone);
  }
  std::ranges::sort(ratios);
  fmt::print("a monitor on {}: {:.3f} times the loop's own {:.2f} s\n", name, ratios[ratios.size() / 2], alone);
}

// The monitor's share of a step is below the noise between two runs, so watched and unwatched stretches alternate.
void monitor_a_flat_workload() {
  constexpr int steps = 12;
  const std::function<double()> step =
      std::ranges::find(bench::workloads(), std::string_view("mnist"), &bench::Workload::name)->prepare({}).step;
  price_monitor("12 flat mnist steps", 61, [&](GrowthMonitor* monitor) {
    for (int i = 0; i < steps; ++i) {
      step();
      if (monitor) monitor->step();
    }
  });
}

void monitor_a_tiny_leak() {
  nn::Linear model(8, 1);
  optim::SGD optimizer(model.parameters(), {.lr = 0.01});
  price_monitor("50,000 steps of the README's leak, with the report", 7, [&](GrowthMonitor* monitor) {
    Tensor total = zeros({});
    for (int i = 0; i < 50'000; ++i) {
      optimizer.zero_grad();
      const Tensor loss = mse_loss(model(randn({4, 8})), ones({4, 1}));
      loss.backward();
      optimizer.step();
      total += loss;
      if (monitor) monitor->step();
    }
    if (monitor && monitor->report().findings().empty()) throw Error("the leak was not found");
  });
}

void measure_a_monitors_memory() {
  const std::int64_t before = ledger().heap_bytes;
  Tensors ring(100);
  GrowthMonitor monitor;
  for (std::int64_t step = 1, next = 1000; step <= 1'000'000; ++step) {
    ring[step % 100] = zeros(1 + step * step % 101);
    monitor.step();
    if (step < next) continue;
    fmt::print("a monitor's memory after {} flat steps of varying size: {}\n", step,
               format_bytes(ledger().heap_bytes - before));
    next *= 10;
  }
}

void time_diagnosis(std::int64_t nodes) {
  constexpr int steps = 20;
  Tensor state = zeros({1}, {.requires_grad = true});
  GrowthMonitor monitor;
  for (int step = 0; step < steps; ++step) {
    Tensor next = state;
    for (std::int64_t i = 0; i < nodes / steps; ++i) next = next + 1;
    state = next;
    monitor.step();
  }
  GrowthReport report;
  const double seconds = fastest_seconds(3, [&] { report = monitor.report(); });
  fmt::print("diagnosis of {} nodes: {:.3f} s, {}\n", ledger()[ObjectKind::node].count, seconds,
             to_string(report.findings().at(0).cause));
}

}  // namespace

int main() {
  nn::Sequential net(nn::Linear(64, 128), nn::ReLU(), nn::Linear(128, 10));
  optim::SGD optimizer(net.parameters());
  const Tensor images = randn({32, 64}), labels = randint(0, 10, {32});
  price_observer("a small classifier", [&] {
    optimizer.zero_grad();
    cross_entropy(net(images), labels).backward();
    optimizer.step();
  });

  const Tensor start = ones({1}, {.requires_grad = true});
  price_observer("1,000 operations on one element", [&] {
    Tensor x = start;
    for (int i = 0; i < 500; ++i) x = x * 1.0001 + 0.1;
    x.backward();
  });

  monitor_a_flat_workload();
  monitor_a_tiny_leak();
  measure_a_monitors_memory();
  for (const std::int64_t nodes : {100'000, 1'000'000}) time_diagnosis(nodes);
}
