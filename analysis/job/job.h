// One verdict on all the processes of a job, from their own accounts and from their memory as it is seen from outside.
#pragma once

#include <map>
#include <span>

#include "tally/analysis/job/account.h"
#include "tally/analysis/process/tree.h"

namespace tally::detail {

class Job {
 public:
  // Returns what to say now: findings that have become certain, and earlier ones that no longer stand.
  std::vector<std::string> take(int process, Account account);
  // Of every process that is alive, this many seconds into the job.
  void take(double seconds, std::span<const Relative> readings);

  // That of the process with the worst to tell, with the findings of all.
  Account account() const;

 private:
  struct Reading {
    double seconds;
    std::int64_t bytes;
  };
  struct Member {
    std::string command = {};
    std::optional<Account> account = {};
    std::vector<Reading> readings = {};
    std::int64_t peak = 0, peak_at_account = 0;  // of the readings
    std::int64_t prepared = 0;                   // steps
  };
  void end_preparations();
  std::optional<std::string> doubt_about(int id, const Member& member) const;
  void retire(int id, Member member);

  std::map<int, Member> living_;
  std::vector<std::pair<int, Member>> ended_;  // only those that can still add to the report
  std::vector<std::pair<int, Finding>> told_;
  Peaks peaks_of_ended_;
  std::int64_t processes_ = 0;
  double began_ = 0, now_ = 0;  // seconds
  bool has_a_model_ = false;
};

}  // namespace tally::detail
