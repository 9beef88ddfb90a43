#pragma once

#include "tally/kernels/backend.h"

namespace tally::detail {

// The ledger's counts of cuBLAS and cuDNN objects, which back ends keep up to date.
kernels::LibraryCounts& library_counts();

}  // namespace tally::detail
