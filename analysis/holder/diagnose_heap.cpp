#include <map>

#include "tally/analysis/holder/diagnose.h"
#include "tally/engine/core/fail.h"

namespace tally::detail {

std::vector<Finding> diagnose_heap(const Trace& trace, std::int64_t weighed, std::int64_t total) {
  // An operation's calls are judged together, and the line of the heaviest is named.
  std::map<std::string, Finding> by_operation;
  std::map<std::string, std::int64_t> heaviest;
  for (const Trace::HeapRise& rise : trace.heap) {
    const std::string operation = text("{} {}", rise.operation, rise.backward ? "backward" : "forward");
    Finding& finding =
        by_operation.try_emplace(operation, Finding{.cause = Cause::foreign, .operation = operation}).first->second;
    finding.host_bytes += rise.bytes;
    if (!rise.site || rise.bytes <= heaviest[operation]) continue;
    heaviest[operation] = rise.bytes;
    finding.lines = user_lines(rise.site);
  }

  std::vector<Finding> findings;
  double unexplained = 1;
  for (auto& [operation, finding] : by_operation) {
    // An operation whose rise far exceeds the whole only lends memory, which is freed elsewhere.
    const double share = weighed > 0 ? static_cast<double>(finding.host_bytes) / static_cast<double>(weighed) : 0;
    if (share < 0.1 || share > 2) continue;
    unexplained -= share;
    finding.host_bytes = static_cast<std::int64_t>(std::min(share, 1.0) * static_cast<double>(total));
    finding.fix = text("free what {} takes from the heap, or replace the library that it calls.", finding.operation);
    findings.push_back(std::move(finding));
  }
  if (findings.empty() || unexplained > 0.4) {
    findings.push_back({.cause = Cause::foreign,
                        .host_bytes = static_cast<std::int64_t>(unexplained * static_cast<double>(total)),
                        .fix = "look in your own code for a container that grows, or memory that is never freed."});
  }
  return findings;
}

}  // namespace tally::detail
