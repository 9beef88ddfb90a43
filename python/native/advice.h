#pragma once

#include "tally/analysis/holder/diagnose.h"

namespace tally::python {

// The finding, with its fix in the words of a PyTorch script.
Finding with_advice(detail::Diagnosis diagnosis);

}  // namespace tally::python
