// The watcher's judge and schedule, on recordings and with no Python.
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <functional>

#include "tally/analysis/balance/schedule.h"
#include "tally/analysis/balance/verdict.h"
#include "tally/catch.h"
#include "tally/engine/core/error.h"

using namespace tally;
using namespace tally::detail;

namespace {

constexpr std::int64_t mebibyte = 1 << 20;

// A list called `kept`, with this many items after each of 100 steps. `meter` adds to what those take.
Recording list_of(const Tally& item, const std::function<std::int64_t(std::int64_t)>& items,
                  const std::function<void(Meters&, std::int64_t)>& meter = {}, bool is_opaque = false) {
  Recording recording = {.steps = 100, .backwards = 100};
  const HolderId list = recording.add({.name = "kept", .type = "list"}),
                 each = recording.add({.parent = list, .edge = Edge::item, .type = "Thing", .is_opaque = is_opaque});
  for (std::int64_t step = 1; step <= recording.steps; ++step) {
    Tally all;
    for (std::int64_t i = 0; i < items(step); ++i) all += item;
    Look look = {.step = step, .seconds = static_cast<double>(step - 1), .is_training = true, .reached = all};
    look.meters = {.resident = 500 * mebibyte + all.bytes(), .heap_used = 100 * mebibyte + all.bytes(), .heap_free = 0};
    if (meter) meter(look.meters, step);
    recording.add(look, {{{list, {.count = 1, .items = items(step)}}, {each, all}}});
  }
  return recording;
}

constexpr Tally tensor_of(std::int64_t bytes) {
  return {.count = 1, .objects = 1, .host_bytes = bytes_of_a_tensor, .tensors = 1, .tensor_bytes = bytes};
}
std::int64_t one_a_step(std::int64_t step) { return step; }

std::string causes_in(const Recording& recording, const Tolerance& tolerance = {}) {
  const Verdict verdict = judge(recording, tolerance);
  std::string words = to_string(verdict.judgement.verdict);
  for (const auto& each : verdict.charges) words += std::string(" ") + to_string(each.diagnosis.finding.cause);
  return words;
}

}  // namespace

TEST_CASE("a log is harmless only while the meters agree") {
  const auto holes = [](Meters& meters, std::int64_t step) {
    meters.resident = meters.resident.value_or(0) + step * mebibyte;
    meters.heap_free = step * mebibyte;
  };
  const auto payload = [](Meters& meters, std::int64_t step) {
    meters.resident = meters.resident.value_or(0) + step * mebibyte;
    meters.heap_used = meters.heap_used.value_or(0) + step * mebibyte;
  };
  const Tally handle = {.count = 1, .objects = 1, .host_bytes = 48};
  CHECK(causes_in(list_of(tensor_of(4), one_a_step)) == "flat");
  CHECK(causes_in(list_of(tensor_of(400), one_a_step)) == "grows kept-tensors");
  CHECK(causes_in(list_of(tensor_of(4), one_a_step, holes)) == "grows fragmentation");
  CHECK(causes_in(list_of(handle, one_a_step, payload, true)) == "grows kept-objects");
  CHECK(causes_in(list_of(handle, one_a_step, payload, false)) == "grows foreign");
}

TEST_CASE("a native cache that levels off is no leak, and neither is a meter that cannot be read") {
  const auto cache = [](Meters& meters, std::int64_t step) {
    meters.heap_used = meters.heap_used.value_or(0) + std::min<std::int64_t>(step, 50) * mebibyte + step;
  };
  CHECK(causes_in(list_of(tensor_of(4), one_a_step, cache)) == "flat");
  const Recording blind = list_of(tensor_of(400), one_a_step, [](Meters& meters, std::int64_t) { meters = {}; });
  CHECK(causes_in(blind) == "grows kept-tensors");
  CHECK(!judge(blind, {}).balance.resident);
}

TEST_CASE("peaks at the end of a restless heap are no leak, and a leak under them is one") {
  const auto causes_with = [](std::int64_t a_step) {
    return causes_in(list_of(tensor_of(4), one_a_step, [=](Meters& meters, std::int64_t step) {
      const std::int64_t peak = step > 97 ? 5 * (step - 97) : step % 7 == 0 ? 5 : 0;
      meters.heap_used = meters.heap_used.value_or(0) + peak * mebibyte + step * a_step;
    }));
  };
  CHECK(causes_with(1000) == "flat");
  CHECK(causes_with(100'000) == "grows foreign");
}

TEST_CASE("a rare leak has its period, and a forecast") {
  Recording recording = list_of(tensor_of(8 * mebibyte), [](std::int64_t step) { return step / 20; });
  recording.limit = MemoryLimit{"the container's", 1024 * mebibyte, 80 * mebibyte};
  const Balance balance = judge(recording, {}).balance;
  CHECK(rate_in_words(balance.bytes_a_step, balance.every) == "8 MiB every 20 steps");
  CHECK(to_string(balance.forecast.value_or(Forecast())) ==
        "at this rate it fills the container's 1,024 MiB at step 300, in 3 minutes");
  CHECK(causes_in(recording, {.ignored = {"k*"}}) == "flat");
}

TEST_CASE("a pile that is let go is harmless, unless it has graphs that no backward used") {
  const auto epochs = [](std::int64_t step) { return step % 30; };
  CHECK(causes_in(list_of(tensor_of(4000), epochs)) == "flat");
  Tally loss = tensor_of(4);
  loss += {.host_bytes = 5 * bytes_of_a_node, .histories = 1, .nodes = 5};
  Recording recording = list_of(loss, epochs);
  CHECK(causes_in(recording) == "ramps kept-graphs");
  recording.holders[1].was_used = true;
  CHECK(causes_in(recording) == "flat");
}

TEST_CASE("a recording is read back as it was written, and a broken one is refused") {
  const std::string json = to_json(list_of(tensor_of(400), one_a_step));
  CHECK(to_json(recording_from(json)) == json);
  CHECK(causes_in(recording_from(json)) == "grows kept-tensors");
  CHECK_THROWS_AS(recording_from(json.substr(0, json.size() / 2)), Error);
  CHECK_THROWS_AS(recording_from(R"({"holders": [{"parent": 7}]})"), Error);
}

TEST_CASE("a flat run gets few captures, a large heap fewer, and a rise gets one at once") {
  const auto captures = [](std::int64_t work, std::int64_t rises_at) {
    Schedule schedule;
    std::vector<std::int64_t> steps;
    for (std::int64_t step = 1; step <= 1'000'000; ++step) {
      schedule.begin_step(step, 1);
      const Meters meters = {.heap_used = step < rises_at ? 0 : 100 * mebibyte};
      if (!(schedule.wants_meters() && schedule.take_meters(meters)) && !schedule.wants_capture()) continue;
      steps.push_back(step);
      schedule.captured({.step = step, .meters = meters}, {.work = work});
    }
    return steps;
  };
  CHECK(captures(1000, INT64_MAX).size() < 250);
  CHECK(captures(10'000'000, INT64_MAX).size() < 8);
  const std::int64_t delay = captures(10'000'000, 900'000).back() - 900'000;
  CHECK((delay >= 0 && delay < 20));
}

TEST_CASE("the nearest limit may be that of a group above the process's own") {
  const auto root = std::filesystem::temp_directory_path() / ("tally-limits-" + std::to_string(getpid()));
  const auto put = [&](const char* file, const char* text) {
    std::filesystem::create_directories((root / file).parent_path());
    std::ofstream(root / file) << text;
  };
  put("proc/meminfo", "MemTotal:  1000 kB\nMemFree:  1 kB\nMemAvailable:  900 kB\n");
  CHECK(nearest_limit(root).value_or(MemoryLimit()).room == 900 * 1024);
  put("proc/self/cgroup", "0::/job/step\n");
  put("sys/fs/cgroup/job/step/memory.max", "max\n");
  put("sys/fs/cgroup/job/step/memory.stat", "anon 10\n");
  put("sys/fs/cgroup/job/memory.max", "5000\n");
  put("sys/fs/cgroup/job/memory.stat", "anon 1000\nfile 3000\nshmem 500\n");
  CHECK(nearest_limit(root).value_or(MemoryLimit()).room == 3500);
  put("proc/self/cgroup", "4:memory:/job\n0::/\n");
  put("sys/fs/cgroup/memory/job/memory.limit_in_bytes", "2000\n");
  put("sys/fs/cgroup/memory/job/memory.stat", "rss 1\ntotal_rss 300\n");
  CHECK(nearest_limit(root).value_or(MemoryLimit()).room == 1700);
  std::filesystem::remove_all(root);
}
