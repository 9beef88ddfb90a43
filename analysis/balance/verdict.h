// The verdict on a script, as a pure function of its recording. docs/pytorch.md gives the rules in words.
#pragma once

#include "tally/analysis/balance/rises.h"
#include "tally/analysis/growth/judge.h"
#include "tally/analysis/holder/diagnose.h"
#include "tally/analysis/report/balance.h"

namespace tally::detail {

struct Tolerance {
  double allowed_bytes_per_step = 0;
  std::vector<std::string> ignored = {};  // patterns of holders' names
  bool is_strict = false;                 // a test asks for zero, so no cache is excused
};

struct Verdict {
  struct Charge {
    Diagnosis diagnosis;
    bool is_certain = false;  // enough to say while the loop is still running
  };
  Judgement judgement = {};
  std::vector<Charge> charges = {};
  Balance balance = {};
  std::vector<Rise> suspects = {};  // the charged, and those that would be if they went on rising
  bool has_rising_cycles = false;   // which are as yet too small to matter
};

Verdict judge(const Recording& recording, const Tolerance& tolerance);

}  // namespace tally::detail
