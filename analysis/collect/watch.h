// One growth check: it samples after each step, and asks the analysis for its report.
#pragma once

#include <memory>

#include "tally/analysis/collect/sampler.h"

namespace tally::detail {

class Watch {
 public:
  explicit Watch(const GrowthOptions& options);
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;

  void step();
  GrowthReport report(bool cut_short = false) const;
  const GrowthOptions& options() const { return options_; }

 private:
  // By the time of the report a holder may have let go, at the end of an epoch or as an exception unwound. So each
  // family keeps a copy of the graph from when it stood high.
  struct Copy {
    std::shared_ptr<const Evidence> evidence;
    std::int64_t count = 0, rises = 0;  // the family's, at that time
  };

  bool wants_copy(FamilyId id) const;
  void copy_graph();
  std::vector<Finding> find_holders(const Judgement& judgement) const;

  GrowthOptions options_;
  Sampler sampler_;
  Vector<Copy> copies_;  // by family
  WalkBudget copy_budget_;
};

}  // namespace tally::detail
