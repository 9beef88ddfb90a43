// The state of the process's one generator.
#pragma once

#include "tally/engine/tensor/tensor.h"

namespace tally {

// A small i64 tensor on the CPU, which can be saved beside the weights. Setting it makes the same numbers follow.
Tensor get_rng_state();
void set_rng_state(const Tensor& state);

namespace detail {

// All that one random tensor is computed from.
struct Draw {
  std::uint64_t seed = 0, number = 0;
};
Draw next_draw();
// Whether this thread is running a checkpoint's function again.
bool is_replaying();
// A setting that may change before that second run, which then gets the value that the first had.
bool as_first_run(bool setting);

// Until the end of the scope, this thread's draws are recorded, or else replayed with the generator left alone.
class DrawLog {
 public:
  explicit DrawLog(Vector<Draw>* record) : record_(record) {}
  explicit DrawLog(const Vector<Draw>& replay) : replay_(&replay) {}
  DrawLog(const DrawLog&) = delete;
  DrawLog& operator=(const DrawLog&) = delete;
  ~DrawLog() { enter(outer_); }

  static Draw next(DrawLog* log, std::optional<Draw> given = {});  // with none given, the generator's
  static bool replays(const DrawLog* log) { return log && (log->replay_ || replays(log->outer_)); }

 private:
  static DrawLog* enter(DrawLog* log);  // returns the one before

  Vector<Draw>* record_ = nullptr;
  const Vector<Draw>* replay_ = nullptr;
  std::size_t replayed_ = 0;
  DrawLog* outer_ = enter(this);
};

}  // namespace detail
}  // namespace tally
