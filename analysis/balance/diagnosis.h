// A rise's cause, and its finding.
#pragma once

#include "tally/analysis/balance/rises.h"
#include "tally/analysis/holder/diagnose.h"

namespace tally::detail {

bool keeps_graphs(const Rise& rise);
bool keeps_hooks(const Recording& recording, const Rise& rise);
// Whether it is objects that nothing leads to, and not one container that running code is filling.
bool has_no_owner(const Recording& recording, const Rise& rise);

// `is_a_log` says that it would be harmless, but for what the meters put down to it.
Diagnosis diagnosis_of(const Recording& recording, const Rise& rise, bool is_a_log);

}  // namespace tally::detail
