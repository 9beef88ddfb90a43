// Out of memory with more than enough unused: one tensor pins a large segment. Nothing leaks.
#include "scenario.h"

namespace scenarios {
namespace {

void split_a_segment(Run& run) {
  run.note("this one always runs on a meta device of 12 GiB");
  run.expect_no_growth();
  // The 10 GiB pin nothing if they are not cached, may not be split, or can go back page by page.
  const AllocatorSettings policy = allocator_settings(run.device);
  const bool kept_whole = policy.max_split_size_mb && *policy.max_split_size_mb <= 10 << 10;
  if (run.leaky && memory_caching() && !kept_whole && !policy.expandable_segments) run.expect_out_of_memory();
  const auto gibibytes = [&](std::int64_t count) { return empty({count, 1 << 28}, {.device = run.device}); };
  Tensor held, wanted;

  while (run.next_step()) {
    held = wanted = Tensor();
    gibibytes(10);  // freed at once, into the cache
    if (!run.leaky) empty_cache();
    held = gibibytes(5);  // THE CAUSE: this is cut from the cached 10, whose other half can then not be returned
    try {
      wanted = gibibytes(6);
    } catch (const OutOfMemory& error) {
      run.ran_out(error);
    }
  }
}

}  // namespace

extern const Scenario fragmentation = {.name = "fragmentation", .script = split_a_segment, .adjust = on_a_12_gib_card};

}  // namespace scenarios
