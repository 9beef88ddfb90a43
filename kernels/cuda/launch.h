// The two ways to run a kernel body. launch.cu defines them for a GPU, and the tests for the host.
// A body is a plain value that holds no pointer to the caller's stack, since it runs after the caller has returned.
#pragma once

#include <algorithm>

#include "tally/kernels/cuda/gpu.h"
#include "tally/kernels/formulas.h"

namespace tally::kernels::cuda {

// The threads of a team, which work on one item together.
inline constexpr int one_thread = 1, one_warp = 32, one_block = 1024;

// Small teams share a block.
inline constexpr int least_block_threads = 256;
template <int Team>
inline constexpr int block_threads = std::max(Team, least_block_threads);

// Calls body(item) for each item below `count`, in any order.
template <class Body>
void launch_threads(Gpu& gpu, Index count, const Body& body);

// Calls body(item, team) for each item, on every thread of a team. They must all make the same calls to `team`:
//
//   team.each(count, visit)              shares out visit(i) for each i below count, and waits for them all
//   team.fold(count, none, load, merge)  gives every thread the merged load(i), in an order that is always the same
template <int Team, class Body>
void launch_teams(Gpu& gpu, Index count, const Body& body);

// A thread's place in a launch.
struct Thread {
  Index blocks, block, index;

  // Deals the items out to teams of neighbouring threads, round and round.
  template <int Team, class Visit>
  TALLY_HOST_DEVICE void for_items(Index count, Visit visit) const {
    constexpr Index teams_in_block = block_threads<Team> / Team;
    for (Index item = block * teams_in_block + index / Team; item < count; item += blocks * teams_in_block) visit(item);
  }
};

template <int Team>
Index blocks_for(const Gpu& gpu, Index count) {
  return std::min(ceil_div(count, block_threads<Team> / Team), gpu.limits().blocks);
}

// One thread's share of a team's fold.
template <int Team, class Value, class Load, class Merge>
TALLY_DEVICE Value fold_share(int lane, Index count, Value total, Load load, Merge merge) {
  for (Index i = lane; i < count; i += Team) total = merge(total, load(i));
  return total;
}

// The host sees this thread's earlier writes before its later ones.
TALLY_HOST_DEVICE void publish_to_host() {
#ifdef __CUDA_ARCH__
  __threadfence_system();
#endif
}

template <class T>
TALLY_HOST_DEVICE void add_atomically(T* total, T value) {
#ifdef __CUDA_ARCH__
  using Word = std::conditional_t<std::is_integral_v<T>, unsigned long long, T>;
  atomicAdd(reinterpret_cast<Word*>(total), Word(value));
#else
  *total = evaluate<Formula::add>(*total, value);
#endif
}

}  // namespace tally::kernels::cuda
