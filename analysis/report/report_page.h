// A GrowthReport as a run on the HTML page.
#pragma once

#include <span>

#include "tally/analysis/report/page.h"
#include "tally/analysis/report/report.h"

namespace tally::detail {

// `findings` are the report's own, which a caller may have trimmed.
PageRun page_run(const GrowthReport& report, std::span<const Finding> findings);

}  // namespace tally::detail
