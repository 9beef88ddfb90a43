// The input is a memory snapshot. Whatever is read must be judged, replayed, and written so that it reads back alike.
#include <sstream>

#include "input.h"
#include "tally/analysis/snapshot/analysis.h"

using namespace tally;
using namespace tally::detail::snapshots;

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* bytes, std::size_t size) {
  const std::string path = fuzz::write("snapshot", bytes, size);
  Snapshot snapshot;
  if (!fuzz::accepted([&] { snapshot = read_snapshot(path, {.file_bytes = 1 << 16}); })) return 0;

  const Sites sites(snapshot);
  for (const DeviceHistory& device : snapshot.devices) {
    const std::vector<Life> lives = lives_of(device);
    const Usage usage = usage_of(device, lives, sites);
    std::int64_t explained = 0;
    for (const Share& share : usage.peak_lines) explained += share.bytes;
    fuzz::require(explained == usage.peak.requested, "the peak's lines add up to it");
    fuzz::require(usage.live + usage.cached <= usage.reserved, "blocks lie within segments");
    for (const Share& share : growth_of(device, lives, sites).lines) {
      fuzz::require(share.blocks > 0 && !sites.describe(share.stack).empty(), "a line that grows has survivors");
    }
    fuzz::require(!replay(device, lives).failure, "without a limit, a replay goes to the end");
    const Replay limited = replay(device, lives, 1 << 24);
    fuzz::require(limited.failure || limited.peak_reserved <= 1 << 24, "a replay keeps to its limit");
  }
  std::stringbuf pickle(encode(snapshot, Encoding::pickle));
  fuzz::require(parse_snapshot(pickle).devices.size() == snapshot.devices.size(), "what is written can be read");
  return 0;
}
