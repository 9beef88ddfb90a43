// What the engine sees of the CPU back end.
#pragma once

#include "tally/kernels/backend.h"

namespace tally::kernels::cpu {

Backend& backend();  // never destroyed, so that static tensors can outlive main

// The threads that a large kernel uses, whichever thread calls it. OpenMP's default until it is set.
int thread_count();
void set_thread_count(int count);

// Runs `task` once on the caller and on each of its workers.
void on_every_thread(void (*task)());
// Whether the caller's workers have run a kernel since then. A worker that is woken for nothing spins for a while.
bool workers_have_run();

}  // namespace tally::kernels::cpu
