#pragma once

#include "tally/analysis/holder/diagnose.h"

namespace tally::detail {

// The finding, with its fix in the words of a C++ program.
Finding with_advice(Diagnosis diagnosis);

}  // namespace tally::detail
