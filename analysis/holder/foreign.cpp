// `foreign`: the heap grows outside the ledger, under some operation or under none.
#include "tally/analysis/holder/diagnose.h"
#include "tally/engine/core/fail.h"

namespace tally::detail {

std::vector<Diagnosis> diagnose_heap(const HeapRises& rises, const SourceTable& sources, double rate,
                                     std::int64_t total) {
  // Shares of the whole rise.
  constexpr double least_share = 0.1;        // less is malloc's noise
  constexpr double greatest_share = 2;       // an operation with more only lends memory, which is freed elsewhere
  constexpr double unexplained_share = 0.4;  // more, under no operation, is a second leak

  // An operation's calls are judged together, and the line of the heaviest is named.
  std::map<std::string, Finding> by_operation;
  std::map<std::string, std::int64_t> heaviest;
  for (const HeapRise& rise : rises.under_operations) {
    const std::string operation = text("{} {}", rise.operation, rise.backward ? "backward" : "forward");
    Finding& finding =
        by_operation.try_emplace(operation, Finding{.cause = Cause::foreign, .operation = operation}).first->second;
    finding.host_bytes += rise.bytes;
    if (!rise.site || rise.bytes <= heaviest[operation]) continue;
    heaviest[operation] = rise.bytes;
    finding.lines = sources.lines(rise.site);
  }

  std::vector<Diagnosis> found;
  const auto bytes_of = [&](double share) { return static_cast<std::int64_t>(share * static_cast<double>(total)); };
  double rest = 1;
  // If the measured steps saw little of the leak, an operation may have most of their rise and still be innocent.
  const double noise = least_share * rate * static_cast<double>(rises.steps);
  for (auto& [operation, finding] : by_operation) {
    const double share =
        rises.in_all > 0 ? static_cast<double>(finding.host_bytes) / static_cast<double>(rises.in_all) : 0;
    if (share < least_share || share > greatest_share || static_cast<double>(finding.host_bytes) < noise) continue;
    rest -= share;
    finding.host_bytes = bytes_of(std::min(share, 1.0));
    found.push_back({std::move(finding), Fix::free_in_operation});
  }
  if (found.empty() || rest > unexplained_share)
    found.push_back({{.cause = Cause::foreign, .host_bytes = bytes_of(rest)}, Fix::search_own_heap});
  return found;
}

}  // namespace tally::detail
