// What the engine sees of the CPU back end.
#pragma once

#include "tally/kernels/backend.h"

namespace tally::kernels::cpu {

Backend& backend();  // never destroyed, so that static tensors can outlive main

inline constexpr int most_threads = 1024;

// The threads that a large kernel is cut up for, whichever thread calls it. No more run than there are cores.
int thread_count();
void set_thread_count(int count);

}  // namespace tally::kernels::cpu
