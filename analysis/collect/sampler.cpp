#include "tally/analysis/collect/sampler.h"

#include <algorithm>
#include <bit>

#include "tally/analysis/collect/frames.h"
#include "tally/analysis/collect/heap.h"
#include "tally/engine/core/ledger.h"
#include "tally/engine/tensor/storage.h"

namespace tally::detail {

Sampler::Sampler() : births_{{Registry::last_serial()}} {
  for (const Device device : devices_in_use()) runtime(device).allocator.take_watermark();
  timeline_.add(take_frame(0));
}

MemorySample Sampler::without_the_young(MemorySample sample) const {
  const std::uint64_t last_old = births_.step_ends[std::max<std::int64_t>(births_.steps() - 2, 0)];
  Registry::for_each([&](const Object& object) {
    if (object.serial() <= last_old) return false;
    --sample.objects;
    if (object.kind() == ObjectKind::node) --sample.graph_nodes;
    if (object.kind() == ObjectKind::storage) {
      sample.tensor_bytes -= static_cast<std::int64_t>(static_cast<const Storage&>(object).owned_bytes());
    }
    return true;
  });
  return sample;
}

std::optional<std::int64_t> Sampler::heap() const {
  const std::optional<std::int64_t> bytes = foreign_heap_bytes();
  return bytes ? std::optional(*bytes - own_heap_) : std::nullopt;
}

void Sampler::step(bool read_heap) {
  births_.step_ends.push_back(Registry::last_serial());
  MemorySample now;
  CachingAllocator::Levels highest;
  for (const Device device : devices_in_use()) {
    CachingAllocator& allocator = runtime(device).allocator;
    const CachingAllocator::Levels mark = allocator.take_watermark(), level = allocator.levels();
    now.tensor_bytes += level.requested;
    now.reserved_bytes += level.reserved;
    highest.requested += mark.requested;
    highest.reserved += mark.reserved;
  }
  peak_ = {std::max(peak_.requested, highest.requested), std::max(peak_.reserved, highest.reserved)};
  const Ledger books = ledger();
  now.graph_nodes = books[ObjectKind::node].count;
  now.objects = books.objects();
  // A reading walks every free chunk, and a long leak leaves many. So each doubling of a long run gets 1,024 readings.
  const auto stride = static_cast<std::int64_t>(std::bit_floor(std::max<std::size_t>(readings_.size() / 1024, 1)));
  const bool due = (steps() + 1) % stride == 0 || read_heap;
  now.foreign_bytes = due ? heap() : readings_.back().all.foreign_bytes;
  readings_.push_back({now, without_the_young(now)});
  timeline_.note_peak(highest.requested);
  // Frames are tallied, but malloc's slack on their many small lists is not.
  if (timeline_.wants(steps())) discount_heap_of([&] { timeline_.add(take_frame(steps())); });
}

void Sampler::discount_heap_of(const std::function<void()>& work) {
  const std::int64_t before = foreign_heap_bytes().value_or(0);
  work();
  own_heap_ += foreign_heap_bytes().value_or(0) - before;
}

Results Sampler::measurements(bool cut_short) const {
  const auto timeline = std::make_shared<Timeline>(timeline_);
  const bool last_frame = !cut_short && timeline->frames().back().step != steps();
  timeline->finish(last_frame ? std::optional(take_frame(steps())) : std::nullopt);
  Results results = {.breakdown = memory_breakdown(),
                     .timeline = timeline,
                     .peak_live_bytes = peak_.requested,
                     .peak_reserved_bytes = peak_.reserved};
  for (const Reading& reading : readings_) results.samples.push_back(reading.all);
  return results;
}

}  // namespace tally::detail
