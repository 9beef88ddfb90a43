// Each fix in Python's words.
#pragma once

#include "tally/analysis/balance/verdict.h"
#include "tally/analysis/job/account.h"

namespace tally::python {

detail::Account account_of(detail::Verdict verdict, std::int64_t steps);

}  // namespace tally::python
