#include "tally/engine/ops/random.h"

#include "tally/engine/ops/ops.h"
#include "tally/engine/tensor/impl.h"

namespace tally {
namespace {

constinit std::atomic<std::uint64_t> random_seed = 0, random_draws = 0;
constinit thread_local detail::DrawLog* innermost_log = nullptr;

void set_generator(std::uint64_t seed, std::uint64_t draws) {
  if (detail::is_replaying()) return;
  random_seed = seed;
  random_draws = draws;
}

}  // namespace

detail::DrawLog* detail::DrawLog::enter(DrawLog* log) { return std::exchange(innermost_log, log); }

detail::Draw detail::DrawLog::next(DrawLog* log, std::optional<Draw> given) {
  if (!log) return given ? *given : Draw{random_seed, random_draws++};
  if (log->record_) return log->record_->emplace_back(next(log->outer_, given));
  return log->replayed_ < log->replay_->size() ? (*log->replay_)[log->replayed_++] : Draw();
}

detail::Draw detail::next_draw() { return DrawLog::next(innermost_log); }
bool detail::is_replaying() { return DrawLog::replays(innermost_log); }
bool detail::as_first_run(bool setting) { return DrawLog::next(innermost_log, Draw{.number = setting}).number != 0; }

void manual_seed(std::uint64_t seed) { set_generator(seed, 0); }

Tensor get_rng_state() {
  return from_vector(std::vector{static_cast<std::int64_t>(random_seed), static_cast<std::int64_t>(random_draws)}, 2);
}

void set_rng_state(const Tensor& state) {
  const detail::Signature got = detail::impl(state, "set_rng_state").signature();
  if (got.dtype != DType::i64 || got.sizes != Dims(2) || got.device.type() == DeviceType::meta) {
    detail::fail("set_rng_state", "expected what get_rng_state() gives, i64[2] with values, got {}{} on {}", got.dtype,
                 got.sizes, got.device);
  }
  const std::vector<std::int64_t> words = state.to_vector<std::int64_t>();
  set_generator(words[0], words[1]);
}

}  // namespace tally
