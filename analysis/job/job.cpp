#include "tally/analysis/job/job.h"

#include <algorithm>

#include "tally/analysis/balance/remainder.h"
#include "tally/analysis/report/wording.h"
#include "tally/engine/core/bytes.h"
#include "tally/engine/core/fail.h"

namespace tally::detail {
namespace {

// Of the processes that do not leak, one that runs a model speaks for the job, and not its launcher or its workers.
auto weight_of(const Account& account) {
  const GrowthVerdict verdict = account.judgement.verdict;
  const bool grows = verdict == GrowthVerdict::grows, leaks = grows || verdict == GrowthVerdict::ramps;
  return std::tuple(grows, leaks, account.balance.bytes_a_step, account.kind, verdict == GrowthVerdict::flat,
                    account.steps, account.balance.process.empty());
}

// Of the job's peaks, a device's matters more than one on the host.
auto weight_of(const Peaks& peaks) {
  const Peak* peak = peaks.highest ? &*peaks.highest : nullptr;
  return std::tuple(peaks.shortage && !peaks.shortage->was_survived, peaks.shortage.has_value(),
                    peak && peak->device != "cpu", peak ? peak->bytes : 0, !peaks.unmeasured.empty());
}

std::string name_of(const Account& account) {
  return account.balance.process.empty() ? "the script's own process" : account.balance.process;
}

bool has_leak(const Account& account, const Finding& finding) {
  return std::ranges::any_of(account.charges,
                             [&](const auto& each) { return is_the_same_leak(each.finding, finding); });
}

bool is_in_doubt(const Account& account) {
  return account.judgement.verdict == GrowthVerdict::inconclusive && account.steps >= fewest_steps;
}

// Workers begin anew in each epoch, and tell the same again.
bool covers(const Account& one, const Account& other) {
  const auto is_known = [&](const auto& each) { return has_leak(one, each.finding); };
  return weight_of(one) >= weight_of(other) && one.has_failed >= other.has_failed &&
         is_in_doubt(one) >= is_in_doubt(other) && (other.unwatched.empty() || one.unwatched == other.unwatched) &&
         (other.charges.empty() || one.balance.process == other.balance.process) &&
         std::ranges::all_of(other.charges, is_known);
}

void add_once(std::vector<std::string>& sentences, const std::string& sentence) {
  if (std::ranges::count(sentences, sentence) == 0) sentences.push_back(sentence);
}

}  // namespace

// As within one process, the plain loops that come before the first step of a model only prepare for it.
void Job::end_preparations() {
  const auto has_loops = [](const auto& each) {
    return each.second.account && each.second.account->kind == Account::Steps::of_plain_loops;
  };
  std::erase_if(ended_, has_loops);
  for (auto& each : living_) {
    if (!has_loops(each)) continue;
    Member& member = each.second;
    member = {.command = member.command, .account = Account(), .prepared = member.account->steps};
  }
}

std::vector<std::string> Job::take(int process, Account account) {
  if (account.kind == Account::Steps::of_a_model && !std::exchange(has_a_model_, true)) end_preparations();
  Member& member = living_[process];
  // Its own judge still has those steps, until more have come since.
  if (account.kind == Account::Steps::of_plain_loops && account.steps <= 2 * member.prepared)
    account = {.balance = {.process = account.balance.process},
               .peaks = account.peaks,
               .unwatched = account.unwatched,
               .has_failed = account.has_failed};
  processes_ += !member.account;
  if (!member.account && account.steps == 0 && !account.is_final) {  // up to here it was importing PyTorch
    member.readings.clear();
    if (processes_ == 1) began_ = now_;
  }
  member.peak_at_account = std::max(member.peak, account.balance.resident.value_or(Resident()).peak_bytes.value_or(0));

  std::vector<std::string> news;
  const auto is_the_same = [](const Finding& a, const Finding& b) {
    return a.holder == b.holder || is_the_same_leak(a, b);  // its line may have been found meanwhile
  };
  for (const auto& [finding, is_certain] : account.charges) {
    const auto is_it = [&, &now = finding](const auto& told) { return is_the_same(told.second, now); };
    if (!is_certain || account.is_final || std::ranges::any_of(told_, is_it)) continue;
    Account growth = account;
    growth.peaks = {};
    const auto& forecast = account.balance.forecast;
    news.push_back(text("so far it {}\n{}{}", headline_of(report_of(growth)),
                        forecast ? "  " + to_string(*forecast) + "\n" : "", to_string(finding)));
    told_.emplace_back(process, finding);
  }
  std::erase_if(told_, [&](const auto& told) {
    const auto is_it = [&](const auto& each) { return is_the_same(told.second, each.finding); };
    if (told.first != process || std::ranges::any_of(account.charges, is_it)) return false;
    news.push_back(
        text("withdrawn: {}. That has stopped growing or been let go, so it is no leak", told.second.holder));
    return true;
  });
  member.account = std::move(account);
  return news;
}

void Job::take(double seconds, std::span<const Relative> readings) {
  now_ = seconds;
  std::map<int, Member> gone = std::exchange(living_, {});
  for (const Relative& each : readings) {
    living_.insert(gone.extract(each.id));
    Member& member = living_[each.id];
    member.command = each.command;
    member.peak = std::max(member.peak, each.resident);
    if (member.account && member.peak_at_account == 0) member.peak_at_account = each.resident;  // it spoke before this
    // Some hundreds of readings show a trend, however long it lives.
    std::vector<Reading>& own = member.readings;
    if (own.size() > 1 && 64 * (own.back().seconds - own.end()[-2].seconds) < seconds - own.front().seconds)
      own.pop_back();
    own.push_back({seconds, each.resident});
  }
  for (auto& [id, member] : gone) retire(id, std::move(member));
}

void Job::retire(int id, Member member) {
  if (member.account && weight_of(member.account->peaks) > weight_of(peaks_of_ended_))
    peaks_of_ended_ = member.account->peaks;
  ended_.emplace_back(id, std::move(member));
  for (auto each = ended_.begin(); each != ended_.end();) {
    const std::optional<Account>& own = each->second.account;
    const auto covers_it = [&](const auto& other) {
      return &other != &*each && other.second.account && covers(*other.second.account, *own);
    };
    const bool adds_nothing =
        !doubt_about(each->first, each->second) && (!own || std::ranges::any_of(ended_, covers_it));
    each = adds_nothing ? ended_.erase(each) : each + 1;
  }
}

// Why the job cannot be called flat, if this process has memory that no account speaks for.
std::optional<std::string> Job::doubt_about(int id, const Member& member) const {
  const std::optional<Account>& account = member.account;
  const std::string name = account ? name_of(*account) : text("process {} ({})", id, member.command);
  const std::vector<Reading>& readings = member.readings;
  if (readings.empty() || (account && (!account->charges.empty() || (account->is_final && account->peaks.shortage))))
    return {};
  if (account && account->judgement.verdict == GrowthVerdict::flat) {
    const std::int64_t more = readings.back().bytes - member.peak_at_account;
    if (account->is_final || more < std::max(material_bytes, member.peak_at_account / 4)) return {};
    return text("{} after step {}, where its memory rose by {}", name, account->steps, format_bytes(more));
  }

  // A compiler, or any other short task, rises all its life. So only a process that lasts for half the job counts.
  constexpr std::ptrdiff_t fewest_readings = 8;
  const auto top = std::ranges::max_element(readings, {}, &Reading::bytes);  // after which it may be exiting
  const double start = readings.front().seconds, life = readings.back().seconds - start, span = top->seconds - start;
  if (2 * life < now_ - began_ || 3 * span < 2 * life || top - readings.begin() < fewest_readings) return {};
  const auto floor_from = [&](double third) {
    const auto from = std::ranges::lower_bound(readings, start + span * third / 3, {}, &Reading::seconds);
    return std::ranges::min_element(std::min(from, top), top + 1, {}, &Reading::bytes)->bytes;
  };
  const std::int64_t middle = floor_from(2) - floor_from(1), late = floor_from(2.75) - floor_from(2);
  if (2 * middle < material_bytes || 3 * late < middle) return {};
  return text("{}, whose memory kept rising, by {} in {:.0f} s, and in which no loop could be watched", name,
              format_bytes(top->bytes - readings.front().bytes), span);
}

Account Job::account() const {
  std::vector<const Account*> accounts;
  std::vector<std::string> doubts;
  const auto add = [&](int id, const Member& member) {
    if (member.account) accounts.push_back(&*member.account);
    if (const auto doubt = doubt_about(id, member)) doubts.push_back(*doubt);
  };
  for (const auto& [id, member] : living_) add(id, member);
  for (const auto& [id, member] : ended_) add(id, member);
  if (accounts.empty()) return {.unwatched = {"the whole script, which never imported torch"}};
  std::ranges::stable_sort(accounts, std::greater(), [](const Account* each) { return weight_of(*each); });

  Account all = *accounts.front();
  all.peaks = peaks_of_ended_;
  bool has_doubt = !doubts.empty();
  for (const Account* each : accounts) {
    if (weight_of(each->peaks) > weight_of(all.peaks)) all.peaks = each->peaks;
    for (const Account::Charge& charge : each->charges) {
      const auto is_it = [&](const Account::Charge& other) {
        return other.finding.process == charge.finding.process && is_the_same_leak(other.finding, charge.finding);
      };
      if (std::ranges::none_of(all.charges, is_it)) all.charges.push_back(charge);
    }
    for (const std::string& sentence : each->unwatched) add_once(all.unwatched, sentence);
    all.has_failed |= each->has_failed;
    if (!is_in_doubt(*each)) continue;
    has_doubt = true;
    if (each->unwatched.empty())
      add_once(all.unwatched, text("{}, which began to rise just before its end", name_of(*each)));
  }
  all.unwatched.insert(all.unwatched.end(), doubts.begin(), doubts.end());
  if (all.charges.empty() && (has_doubt || all.has_failed)) all.judgement.verdict = GrowthVerdict::inconclusive;
  if (processes_ > 1) all.judgement.notes.push_back(text("{} processes were watched", processes_));
  return all;
}

}  // namespace tally::detail
