// The back end's one instance, and its threads.
#include <omp.h>

#include <atomic>
#include <cstring>

#include "tally/kernels/cpu/cpu_backend.h"
#include "tally/kernels/cpu/parallel.h"

namespace tally::kernels::cpu {
namespace {

// OpenMP's own setting belongs to the thread that makes it, so ours is kept here.
std::atomic<int>& chosen_thread_count() {
  static std::atomic<int> count = omp_get_max_threads();
  return count;
}

constinit thread_local bool workers_ran = true;

}  // namespace

Backend& backend() {
  static union Immortal {
    CpuBackend instance;
    Immortal() : instance() {}
    ~Immortal() {}
  } immortal;
  return immortal.instance;
}

int thread_count() { return chosen_thread_count().load(std::memory_order_relaxed); }
void set_thread_count(int count) { chosen_thread_count() = std::max(count, 1); }

bool workers_have_run() { return workers_ran; }

void on_every_thread(void (*task)()) {
  workers_ran = false;
#pragma omp parallel num_threads(thread_count())
  task();
}

// Always asks for the whole team: libgomp ends the threads that a region leaves out, and must start them again.
void run_parts(int parts, Index pieces_each, Index units, RunRange run, const void* body) {
  // A part helps only its next few, so that looking for work stays cheap with many threads.
  constexpr int most_helped = 3, most_counters = 256;
  struct alignas(64) {
    Index taken;
  } counters[most_counters];
  if (parts > most_counters) pieces_each = 1;
  workers_ran = true;
  for (int part = 0; pieces_each > 1 && part < parts; ++part) counters[part].taken = 0;
#pragma omp parallel for schedule(static, 1) num_threads(thread_count())
  for (int part = 0; part < parts; ++part) {
    const auto run_piece = [&](Index piece) {
      run(body, part, cut(units, parts * pieces_each, piece), cut(units, parts * pieces_each, piece + 1));
    };
    if (pieces_each == 1) run_piece(part);
    for (int step = 0; pieces_each > 1 && step < std::min(parts, 1 + most_helped); ++step) {
      const int owner = (part + step) % parts;
      const std::atomic_ref taken(counters[owner].taken);
      for (Index i = taken++; i < pieces_each; i = taken++) run_piece(owner * pieces_each + i);
    }
  }
}

void CpuBackend::upload(void* device, const void* host, std::size_t bytes) {
  if (bytes > 0) std::memcpy(device, host, bytes);
}

void CpuBackend::download(void* host, const void* device, std::size_t bytes) { upload(host, device, bytes); }

}  // namespace tally::kernels::cpu
