// The data of the HTML report. tests/page/ tries the page itself in a browser.
#include "engine/check.h"
#include "tally/analysis/report/page_json.h"
#include "tally/analysis/report/report_page.h"
#include "tally/analysis/report/timeline.h"
#include "tally/engine/memory/runtime.h"

TEST_CASE("a timeline of any length has few frames, evenly spaced, and misses no peak") {
  detail::Timeline timeline;
  for (std::int64_t step = 0; step <= 100'000; ++step) {
    timeline.note_peak(step == 33'333 || step == 99'999 ? 7 : 1);
    if (timeline.wants(step)) timeline.add({.step = step});
  }
  detail::Timeline cut_short = timeline;
  timeline.finish(detail::Timeline::Frame{.step = 100'000});
  const auto& frames = timeline.frames();
  REQUIRE(frames.size() == 50);
  for (std::size_t i = 0; i < frames.size(); ++i) {
    CHECK(frames[i].step == std::min<std::int64_t>(2048 * static_cast<std::int64_t>(i), 100'000));
    CHECK(frames[i].peak == (i == 17 || i == 49 ? 7 : 1));
  }

  cut_short.finish(std::nullopt);
  CHECK(cut_short.frames().size() == 49);
  CHECK(cut_short.frames().back().peak == 7);
}

TEST_CASE("a run comes back from JSON as it was, and a repeated map is written once") {
  Tensors kept;
  const GrowthReport report = check_growth([&] { kept.push_back(zeros(4)); });
  detail::PageRun run = detail::page_run(report, report.findings());
  run.label = "leaky";
  run.notes = {"a note"};
  for (detail::PageFrame& frame : run.frames) frame.map = {{frame.at < 9 ? "cpu" : "meta", 1, {{512, 4}}}};
  REQUIRE(run.findings.at(0).excerpt);

  const nlohmann::json json = run;
  CHECK(json["maps"].size() == 2);
  CHECK(nlohmann::json(json.get<detail::PageRun>()).dump() == json.dump());
}

TEST_CASE("a map has few pieces, which sum to the allocator's own figures") {
  const Device device = "meta:9";
  Tensors held;
  for (int i = 1; i <= 3000; ++i)
    held.push_back(empty({i * i % 9973 * (i % 50 == 0 ? 300 : 9) + 1}, {.device = device}));
  for (int i = 0; i < 3000; i += i < 2000 ? 3 : 1) held[i] = Tensor();

  detail::MemoryMap map;
  detail::add_to_map(map, "meta:9", detail::runtime(device).allocator.segments());
  std::int64_t pieces = 0, reserved = 0, live = 0, cached = 0;
  for (const detail::MapRow& row : map) {
    for (const auto& piece : row.pieces) {
      ++pieces;
      reserved += piece.size;
      (piece.live == detail::MapRow::cached ? cached : live) += piece.live < 0 ? piece.size : piece.live;
    }
  }
  CHECK(map.size() == 10);
  CHECK(pieces < 250);
  CHECK(reserved == memory_stats(device).reserved_bytes.current);
  CHECK(live == memory_stats(device).allocated_bytes.current);
  CHECK(cached == memory_breakdown(device).cache);
  held.clear();
  empty_cache();
}

TEST_CASE("any report makes a page, and one that cannot be written says why") {
  Tensors kept;
  const GrowthReport report = check_growth([&] { kept.push_back(zeros(4)); });
  CHECK(contains(report.to_html(), "\"verdict\":\"GROWS: kept-tensors\""));
  CHECK(contains(GrowthReport().to_html(), "\"verdict\":\"not judged\""));
  CHECK_ERROR(report.write_html("no-such-folder/page.html"), "no-such-folder");
}
