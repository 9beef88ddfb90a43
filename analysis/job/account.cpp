#include "tally/analysis/job/account.h"

#include "tally/analysis/balance/fields.h"
#include "tally/analysis/growth/sample_log.h"
#include "tally/analysis/report/timeline.h"
#include "tally/engine/core/fail.h"

namespace tally::detail {

TALLY_RECORD(GraphRamp, graph_nodes, steps)
TALLY_RECORD(GrowthRates, tensor_bytes, graph_nodes, objects, foreign_bytes)
TALLY_RECORD(Judgement, verdict, rates, since, began_late, ramp, notes)
TALLY_RECORD(Finding, cause, lines, path, tensor_bytes, host_bytes, objects, fix, step, ramp, lesson, holder,
             library_line, line_is_a_guess, native_stack, device_bytes)
TALLY_RECORD(Resident, bytes, peak_bytes, step, parts, since, rise, found, harmless, freed, unexplained)
TALLY_RECORD(Forecast, limit, step, seconds)
TALLY_RECORD(DeviceBalance, name, bytes, parts, step)
TALLY_RECORD(Balance, bytes_a_step, every, resident, forecast, process, devices)
TALLY_RECORD(MemorySample, tensor_bytes, graph_nodes, objects, foreign_bytes)
TALLY_RECORD(MemoryBreakdown, parameters, gradients, optimizer_state, other_tensors, saved_for_backward)
TALLY_RECORD(Origin::Frame, place, function)
TALLY_RECORD(Origin, frames, library, instead)
TALLY_RECORD(PeakLine, origin, bytes, blocks, parts, modules, inside)
TALLY_RECORD(PeakAdvice, kind, bytes, line, modules, count, needs_care)
TALLY_RECORD(Peak::Module, name, parts)
TALLY_RECORD(Peak, device, step, bytes, parts, lines, modules, advice, course)
TALLY_RECORD(Shortage, alive, asked, origin, cached, piled, is_fragmented, has_fitted, was_survived)
TALLY_RECORD(Peaks, highest, reserved, shortage, unmeasured, is_pytorch)
TALLY_RECORD(Account::Charge, finding, is_certain)
TALLY_RECORD(Account::Point, step, sample, parts)
TALLY_RECORD(Account, steps, kind, judgement, charges, balance, points, peaks, unwatched, has_failed, is_final)

GrowthReport report_of(const Account& account) {
  SampleLog log;
  const auto timeline = std::make_shared<Timeline>();
  if (account.steps > 0) timeline->add({});
  Account::Point now;
  auto next = account.points.begin();
  for (std::int64_t step = 1; step <= account.steps; ++step) {
    while (next != account.points.end() && next->step <= step) now = *next++;
    log.add(now.sample);
    if (timeline->wants(step)) timeline->add({step, now.parts});
  }
  Results results = {
      .conclusive = account.judgement.verdict != GrowthVerdict::inconclusive && account.steps >= fewest_steps,
      .samples = std::make_shared<Samples>(std::move(log)),
      .breakdown = now.parts,
      .timeline = timeline,
      .balance = std::make_shared<Balance>(account.balance),
      .peaks = [peaks = account.peaks]() -> const Peaks& { return peaks; }};
  for (const Account::Charge& each : account.charges) results.findings.push_back(each.finding);
  return make_report(account.judgement, std::move(results));
}

std::string to_json(const Account& account) { return as_json(account); }

Account account_from(std::string_view json) {
  Account account;
  try {
    read_into(account, nlohmann::json::parse(json));
  } catch (const nlohmann::json::exception& error) {
    fail("watch", "expected a process's account, got {}", error.what());
  }
  for (Account::Charge& each : account.charges) each.finding.process = account.balance.process;
  account.peaks.process = account.balance.process;
  return account;
}

}  // namespace tally::detail
