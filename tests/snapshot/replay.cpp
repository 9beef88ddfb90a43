// Replaying traces: the addresses predicted, the settings honoured, and the answers about a limit.
#include <random>

#include <nlohmann/json.hpp>

#include "snapshot/traces.h"
#include "tally/analysis/snapshot/settings.h"
#include "tally/analysis/snapshot/verdict_json.h"
#include "tally/analysis/snapshot/verdict_text.h"

namespace {

using Policy = detail::CachingAllocator::Policy;

// An allocator whose every event is kept, on addresses that say nothing of a segment's age.
class LoggedRun final : detail::MemoryObserver, kernels::Driver {
 public:
  explicit LoggedRun(const AllocatorSettings& settings = {}, Policy policy = Policy::pytorch)
      : allocator(*this, Device("meta"), policy) {
    allocator.set_settings(settings);
    allocator.set_listener(this);
  }

  detail::Block* take(std::size_t mebibytes) { return allocator.allocate(mebibytes * mebibyte); }

  // Through the writer and the reader.
  Snapshot saved() const {
    Snapshot snapshot;
    snapshot.devices = {{.name = "cuda:0", .segments = allocator.segments(), .events = events}};
    snapshot.devices[0].settings = allocator.settings();
    return parsed(encode(snapshot, Encoding::json));
  }

  std::vector<Event> events;
  detail::CachingAllocator allocator;

 private:
  void memory_event(Device /*device*/, Action action, std::uintptr_t address, std::size_t size) noexcept override {
    events.push_back({action, 0, address, size});
  }
  void* allocate(std::size_t bytes) override {
    return reinterpret_cast<void*>(next_[calls_++ % 2] -= bytes);  // NOLINT(performance-no-int-to-ptr)
  }
  void free(void* /*data*/, std::size_t /*bytes*/) noexcept override {}

  std::array<std::uintptr_t, 2> next_ = {2ULL << 56, 1ULL << 56};
  std::size_t calls_ = 0;
};

struct Answer {
  Answer(const Snapshot& snapshot, VerdictOptions options) {
    options.replay = true;
    const Sites sites(snapshot);
    const std::vector<Verdict> verdicts = judge(snapshot, sites, options);
    words = verdict_text(verdicts);
    json = nlohmann::json::parse(verdict_json(verdicts, options))["devices"][0]["replay"];
  }
  std::string words;
  nlohmann::json json;
};

DeviceHistory device_with(const std::string& settings, const std::string& segment = "") {
  return parsed(R"({"segments": [{"address": 512, "total_size": 512)" + segment + R"(}], "allocator_settings": {)" +
                settings + "}}")
      .devices.at(0);
}

}  // namespace

TEST_CASE("a replay keeps streams apart, and notices an address that the policy would not give", "[replay]") {
  Program program;
  for (const std::uint64_t stream : {7, 8, 7}) program.free(program.allocate(100, {}, stream));
  Judged judged = program.judged();
  CHECK(judged.usage.reserved == 4 * mebibyte);
  CHECK(replay(judged.device, judged.lifetimes).matched == 3);

  for (Event& event : std::span(judged.device.events).last(3)) event.address += 512;
  const Replay diverged = replay(judged.device, lifetimes_of(judged.device));
  CHECK(diverged.matched == 2);
  CHECK(diverged.first_miss == std::ssize(judged.device.events) - 3);
}

TEST_CASE("a warm replay infers the remainder that an older block was not split from", "[replay]") {
  Program program;
  detail::Block *first = program.allocate(4 * mebibyte, 1), *second = program.allocate(4 * mebibyte, 1);
  program.free(first);
  first = program.allocate(3 * mebibyte + 512, 1);  // takes all 4 MiB
  program.free(second);
  program.events.clear();
  program.allocate(2 * mebibyte, 1);
  program.free(first);
  program.allocate(4 * mebibyte, 1);
  const Judged judged = program.judged();
  CHECK(replay(judged.device, judged.lifetimes).matched == 2);
}

TEST_CASE("a limit releases the cache first, and then names the allocation that fails", "[replay]") {
  Program program;
  program.allocate(20 * mebibyte, 1);
  const bool warm = GENERATE(false, true);
  if (warm) program.events.clear();
  program.free(program.allocate(40 * mebibyte, 2));
  program.allocate(60 * mebibyte, 3);
  Judged judged = program.judged();
  const auto failure = [&](std::size_t limit) {
    const Replay done = replay(judged.device, judged.lifetimes, limit * mebibyte);
    return done.failure ? done.failure->allocation : -1;
  };
  CHECK(judged.usage.peak.reserved == 120 * mebibyte);
  CHECK(failure(80) == -1);
  CHECK(failure(79) == (warm ? 2 : 3));
  CHECK(failure(19) == (warm ? 0 : 1));
  judged.device.events.push_back({Action::oom, 0, 0, 50 * mebibyte});
  CHECK(failure(80) == (warm ? 3 : 4));
  judged.device.events.push_back({Action::alloc, 0, 512, 100});  // so the error was caught
  CHECK(failure(82) == -1);
}

TEST_CASE("a replay tries both rules for ties, and says which one matched", "[replay]") {
  const bool by_age = GENERATE(true, false);
  LoggedRun run({}, by_age ? Policy::pytorch : Policy::ties_by_address);
  detail::Block *first = run.take(30), *second = run.take(30);
  run.allocator.free(first);
  run.allocator.free(second);
  CHECK(Answer(run.saved(), {}).json["ties"] == "either");
  for (int i = 0; i < 40; ++i) run.allocator.free(run.take(30));
  const Answer answer(run.saved(), {});
  CHECK(answer.json["matched"] == 42);
  CHECK(answer.json["ties"] == (by_age ? "segment_age" : "address"));
  CHECK(answer.json[by_age ? "matched_by_address" : "matched_by_segment_age"] == 2);
  CHECK(contains(answer.words, by_age ? "42 of 42 addresses predicted, with ties to the oldest"
                                      : "42 of 42 addresses predicted, with ties to the lowest"));
}

TEST_CASE("random traffic under each setting replays exactly, with releases and from a warm start", "[replay]") {
  const std::string conf = GENERATE("", "max_split_size_mb:32", "large_segment_size_mb:64", "expandable_segments:True",
                                    "expandable_segments:True,large_segment_size_mb:12");
  const bool warm = GENERATE(false, true);
  CAPTURE(conf, warm);
  LoggedRun run(parse_alloc_conf(conf));
  run.allocator.set_limit(400 * mebibyte);
  std::mt19937 random(3);
  std::vector<detail::Block*> held;
  for (int i = 0; i < 1500; ++i) {
    if (warm && i == 500) run.events.clear();
    if (random() % 200 == 0) run.allocator.release_cache();
    if (random() % 60 < held.size()) {
      std::swap(held[random() % held.size()], held.back());
      run.allocator.free(held.back());
      held.pop_back();
    } else if (detail::Block* block = run.allocator.allocate(1 + random() % (1U << (17 + random() % 10)))) {
      held.push_back(block);
    }
  }
  CHECK(run.allocator.stats().num_alloc_retries > 0);
  const Answer answer(run.saved(), {});
  CHECK(answer.json["allocations"] > 400);
  CHECK(answer.json["matched_by_segment_age"] == answer.json["allocations"]);
}

TEST_CASE("a limit is judged under the recorded settings, unless others are given", "[replay]") {
  LoggedRun run({.large_segment_size_mb = 64});
  for (int i = 0; i < 8; ++i) run.take(8);
  const Answer recorded(run.saved(), {.limit = 70 * mebibyte});
  CHECK(contains(recorded.words, "The run used large_segment_size_mb:64"));
  CHECK(recorded.json["fits"] == true);
  CHECK(recorded.json["peak_reserved_bytes"] == 64 * mebibyte);
  CHECK(Answer(run.saved(), {.limit = 70 * mebibyte, .settings = AllocatorSettings()}).json["fits"] == false);
  CHECK(contains(Answer(run.saved(), {.settings = AllocatorSettings()}).words, "80 MiB is reserved, against 64 MiB"));
}

TEST_CASE("a run that does not fit is tried under each remedy, unless too much is live", "[replay]") {
  LoggedRun run;
  run.allocator.set_limit(1200 * mebibyte);
  run.allocator.free(run.take(1000));
  run.take(500);
  const bool warm = GENERATE(false, true);
  if (warm) run.events.clear();
  REQUIRE(run.take(600) == nullptr);

  const Answer answer(run.saved(), {.limit = 1200 * mebibyte});
  std::vector<std::string> fitting;
  for (const auto& remedy : answer.json["remedies"]) {
    if (remedy["fits"] == true) fitting.push_back(remedy["alloc_conf"]);
  }
  CHECK(answer.json["fits"] == false);
  REQUIRE(fitting.size() == (warm ? 3 : 2));
  CHECK((fitting[0] == "expandable_segments:True" && fitting[1] == "max_split_size_mb:512"));
  CHECK(contains(answer.words, "would fit with PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True, with at most 1,100"));
  CHECK(contains(answer.words, "still fails with large_segment_size_mb:64 or 12") == !warm);
  CHECK(contains(answer.words, "packed anew, and that alone makes it fit") == warm);
  CHECK(
      contains(Answer(run.saved(), {.limit = 1099 * mebibyte}).words, "no setting can help: 1,100 MiB would be live"));
}

TEST_CASE("dropping a recorded setting can be the remedy", "[replay]") {
  LoggedRun run({.large_segment_size_mb = 64});
  run.take(8);
  CHECK(contains(Answer(run.saved(), {.limit = 30 * mebibyte}).words, "would fit with the default settings, with"));
}

TEST_CASE("a snapshot's settings are read wherever it records them", "[replay]") {
  const auto conf = [](const std::string& settings, const std::string& segment = "") {
    return alloc_conf(device_with(settings, segment).settings);
  };
  CHECK(conf(R"("max_split_size": -1, "PYTORCH_CUDA_ALLOC_CONF": "")") == "");
  CHECK(conf(R"("max_split_size": 134217728)") == "max_split_size_mb:128");
  CHECK(conf(R"("PYTORCH_ALLOC_CONF": "max_split_size_mb: 16, large_segment_size_mb: 12")") ==
        "large_segment_size_mb:12,max_split_size_mb:16");
  CHECK(conf("", R"(, "is_expandable": true)") == "expandable_segments:True");
  CHECK(conf(R"("PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True")") == "");  // ignored, as on Windows
}

TEST_CASE("settings that our allocator lacks are named, once each", "[replay]") {
  const auto lacks = [](const std::string& settings) { return device_with(settings).unmodelled; };
  CHECK(lacks(R"("max_split_size": 134217728, "garbage_collection_threshold": 0.0)") == "");
  CHECK(lacks(R"("PYTORCH_CUDA_ALLOC_CONF": "backend:native,pinned_use_background_threads:True")") == "");
  CHECK(lacks(R"("garbage_collection_threshold": 0.6)") == "garbage_collection_threshold");
  CHECK(lacks(R"("PYTORCH_CUDA_ALLOC_CONF": "max_split_size_mb:lots")") == "max_split_size_mb");
  CHECK(lacks(R"("PYTORCH_CUDA_ALLOC_CONF": "roundup_power2_divisions:[64:8,>:1],max_non_split_rounding_mb:40",
                 "roundup_power2_divisions": {"1": 4})") == "roundup_power2_divisions and max_non_split_rounding_mb");
  CHECK(device_with("", R"(, "segment_pool_id": [0, 0])").unmodelled == "");
  CHECK(device_with(R"("roundup_power2_divisions": {"1": 4})", R"(, "segment_pool_id": [0, 1])").unmodelled ==
        "private pools (as of CUDA graphs) and roundup_power2_divisions");
}

TEST_CASE("settings from a user are refused with the cause", "[replay]") {
  CHECK(parse_alloc_conf(" expandable_segments : True, pinned_num_register_threads:8,").expandable_segments);
  CHECK(
      parse_alloc_conf("per_process_memory_fraction:0.5,throw_on_cudamalloc_oom:True,expandable_segments_reserve:2") ==
      AllocatorSettings());
  CHECK_ERROR(parse_alloc_conf("expandable_segments:true"), "expected True or False");
  CHECK_ERROR(parse_alloc_conf("max_split_size_mb=128"), "expected NAME:VALUE");
  CHECK_ERROR(parse_alloc_conf("max_split_size_mb:128MB"),
              "a whole number of MiB for max_split_size_mb, got \"128MB\"");
  CHECK_ERROR(parse_alloc_conf("max_split_size_mb:32,large_segment_size_mb:64"), "a max_split_size_mb of 64");
  CHECK_ERROR(parse_alloc_conf("expandable_segments:1"), "expected True or False");
  CHECK_ERROR(parse_alloc_conf("garbage_collection_threshold:0.6"), "or expandable_segments, got \"garbage");
}
