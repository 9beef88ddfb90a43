// From the PyTorch forum: two 3-D upsampling stages took far more memory than their results. Nothing leaks. The rest
// is saved for backward or, once gradients are off, cached.
#include <fmt/format.h>

#include "models.h"
#include "scenario.h"

namespace scenarios {
namespace {

void note_levels(Run& run, const char* when) {
  run.note(fmt::format("{}: {}{}", when, to_string(memory_breakdown(run.device)), run.driver_figure()));
}

void note_stage(Run& run, const char* when, const char* reported) {
  if (run.step() > 1) return;
  note_levels(run, run.full && run.leaky ? fmt::format("{} (the reporter read {} MiB)", when, reported).c_str() : when);
}

void upsample(Run& run) {
  Upsampler net;
  net.to(run.device);
  const Dims sizes = {1, 8, run.size(64, 16), run.size(256, 64), run.size(256, 64)};
  const GradMode mode(run.leaky);  // THE CAUSE: with gradients on, each stage's input is kept for backward

  Tensor input, volume;
  while (run.next_step()) {
    input = volume = Tensor();
    input = rand(sizes, {.device = run.device});
    note_stage(run, "after the input", "128");
    volume = net.stage1(input);
    note_stage(run, "after stage 1", "2,241");
    volume = net.stage2(volume);
    note_stage(run, "after stage 2", "3,265");

    if (!run.leaky && run.step() == 1) {  // the second puzzle: live memory fell, and the driver's figure did not
      empty_cache();
      note_levels(run, "after empty_cache()");
    }
  }
}

void upsample_and_drop(Run& run) {
  run.expect_no_growth();
  upsample(run);
  empty_cache();
  note_levels(run, "with everything dropped and the cache emptied");
}

}  // namespace

extern const Scenario transposed_conv = {.name = "transposed-conv", .script = upsample_and_drop};

}  // namespace scenarios
