// The input is a memory snapshot. Whatever is read must be judged, replayed, and written so that it reads back alike.
#include <sstream>

#include "input.h"
#include "tally/analysis/snapshot/verdict_json.h"
#include "tally/analysis/snapshot/verdict_page.h"
#include "tally/analysis/snapshot/verdict_text.h"

using namespace tally;
using namespace tally::detail::snapshots;

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* bytes, std::size_t size) {
  const std::string path = fuzz::write("snapshot", bytes, size);
  Snapshot snapshot;
  if (!fuzz::accepted([&] { snapshot = read_snapshot(path, {.file_bytes = 1 << 16}); })) return 0;

  const Sites sites(snapshot);
  const VerdictOptions options = {.replay = true, .limit = 1 << 24};
  const std::vector<Verdict> verdicts = judge(snapshot, sites, options);
  fuzz::require(!verdict_text(verdicts).empty() && !verdict_json(verdicts, options).empty(),
                "a verdict can be printed");
  fuzz::require(verdict_page(verdicts).empty() == verdicts.empty(), "a page can be drawn");
  for (const Verdict& verdict : verdicts) {
    const Usage& usage = verdict.usage;
    const tally::detail::Peak peak = verdict.peaks.highest.value_or(tally::detail::Peak());
    std::int64_t explained = 0;
    for (const auto& total : peak.lines) explained += total.bytes;
    fuzz::require(peak.bytes == usage.peak.requested &&
                      (explained == peak.bytes || peak.lines.size() == tally::detail::most_lines),
                  "the peak's lines add up to it");
    fuzz::require(usage.live + usage.cached <= usage.reserved, "blocks lie within segments");
    for (const auto& total : verdict.growth.lines) {
      fuzz::require(total.blocks > 0 && total.bytes_per_step > 0, "a line that grows has survivors");
    }
    fuzz::require(!replay(verdict.device, verdict.lifetimes).failure, "without a limit, a replay goes to the end");
    const Replay limited = replay(verdict.device, verdict.lifetimes, 1 << 24);
    fuzz::require(limited.failure || limited.peak_reserved <= 1 << 24, "a replay keeps to its limit");
  }
  std::stringbuf pickle(encode(snapshot, Encoding::pickle));
  fuzz::require(parse_snapshot(pickle).devices.size() == snapshot.devices.size(), "what is written can be read");
  return 0;
}
