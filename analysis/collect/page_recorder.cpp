#include "tally/analysis/collect/page_recorder.h"

#include <algorithm>

#include "tally/analysis/collect/objects.h"
#include "tally/analysis/collect/stacks.h"
#include "tally/engine/core/ledger.h"
#include "tally/engine/core/unrecorded.h"
#include "tally/engine/memory/runtime.h"

namespace tally::detail {

PageRecorder::~PageRecorder() {
  for (const Limit& limit : limits_) runtime(limit.device).allocator.set_listener(nullptr);
}

void PageRecorder::listen() {
  for (const Device device : devices_in_use()) {
    if (const auto bytes = memory_limit(device)) limits_.push_back({device, *bytes});
  }
  for (const Limit& limit : limits_) runtime(limit.device).allocator.set_listener(this);
}

void PageRecorder::step() {
  if (next_step_++ == 0) listen();
  if (ledger().objects() > GraphLog::most_entries) log_.close();  // spares the walk
  if (!log_.is_open()) return;
  const Unrecorded own;
  const LiveObjects live = collect_objects();
  log_.add(live.evidence.graph, live.serials);
}

void PageRecorder::memory_event(Device device, Action action, std::uintptr_t address, std::size_t size) noexcept {
  if (action != Action::oom) return;
  const std::lock_guard guard(failure_lock_);
  if (failure_) return;
  const std::int64_t limit = std::ranges::find(limits_, device, &Limit::device)->bytes;
  failure_ = {.at = next_step_,
              .bytes = static_cast<std::int64_t>(size),
              .reserved = limit - static_cast<std::int64_t>(address),
              .limit = limit};
}

PageGraph PageRecorder::graph() const { return log_.page_graph(sources_of(log_.holders())); }

}  // namespace tally::detail
