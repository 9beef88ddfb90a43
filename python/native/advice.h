// Fixes in words, for a PyTorch script.
#pragma once

#include "tally/analysis/balance/verdict.h"
#include "tally/analysis/report/report.h"

namespace tally::python {

Finding with_advice(detail::Diagnosis diagnosis);
GrowthReport report_of(detail::Verdict verdict, detail::Results results);

}  // namespace tally::python
