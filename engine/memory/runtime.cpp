#include "tally/engine/memory/runtime.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstdlib>
#include <memory>
#include <string_view>

#include "tally/engine/core/bytes.h"
#include "tally/engine/core/observer.h"
#include "tally/engine/memory/breakdown.h"
#include "tally/engine/memory/cuda_loader.h"
#include "tally/engine/memory/drivers.h"
#include "tally/kernels/cpu/cpu.h"

namespace tally {
namespace detail {
namespace {

constinit std::array<std::atomic<Runtime*>, std::size_t{3}* Device::max_count> runtimes = {};
constinit SpinLock starting;

std::atomic<bool>& caching() {
  static std::atomic<bool> enabled = [] {
    const char* off = std::getenv("TALLY_NO_CACHING");
    return !off || std::string_view(off) != "1";
  }();
  return enabled;
}

Runtime* start_runtime(Device device) {
  switch (device.type()) {
    case DeviceType::cpu:
      return new Runtime{device,
                         {*new MappedDriver, *new HeapDriver, device, CachingAllocator::Policy::bounded_cache},
                         &kernels::cpu::backend()};
    case DeviceType::meta: return new Runtime{device, CachingAllocator(*new AddressDriver, device), nullptr};
    case DeviceType::cuda: break;
  }
  const kernels::cuda::OpenDevice gpu = open_gpu(device);
  return new Runtime{device, CachingAllocator(gpu.driver, device), &gpu.backend};
}

std::atomic<Runtime*>& slot_of(Device device) {
  return runtimes[static_cast<std::size_t>(device.type()) * Device::max_count + device.index()];
}

// `unreserved` is what the limit and the driver still have to give.
std::string why_out_of_memory(const MemoryBreakdown& parts, std::int64_t unreserved, std::int64_t bytes) {
  const std::int64_t capacity = parts.reserved() + unreserved, unused = parts.cache + parts.fragmentation + unreserved;
  const auto percent = [&](std::int64_t part) { return std::lround(100.0 * double(part) / double(capacity)); };
  if (bytes > capacity) return "This is not fragmentation: the request alone is over the limit";
  if (bytes > unused) return "This is not fragmentation: too much is live";
  if (bytes <= unreserved) return "This is not fragmentation: the allocator's next segment does not fit";
  if (is_fragmentation(bytes, parts.reserved(), parts.cache + parts.fragmentation, unreserved)) {
    return "This is fragmentation: enough is unused, but it lies in segments that live tensors pin";
  }
  return text("The device is full: live tensors take {}%, and the request {}%. Fragmentation is a small part, {}%",
              percent(parts.live()), percent(bytes), percent(parts.fragmentation));
}

std::string out_of_memory_message(const char* operation, Runtime& full, std::int64_t bytes) {
  const MemoryBreakdown parts = memory_breakdown(full.device);
  const std::optional<std::int64_t> limit = full.allocator.limit();
  kernels::MemoryInfo card;  // only a GPU tells
  with_backend(operation, full, [&](Backend& backend) { card = backend.memory_info(); });
  const std::int64_t on_card = card.total ? static_cast<std::int64_t>(card.free) : INT64_MAX;
  const std::int64_t unreserved = std::min(limit ? *limit - parts.reserved() : INT64_MAX, on_card);
  const bool known = limit || card.total;
  const std::int64_t cached = parts.cache + parts.fragmentation, largest = full.allocator.stats().largest_free_block;
  Observer* watcher = observer();
  const std::string lines = watcher ? watcher->lines_at_refusal() : "";
  return text("[{}] out of memory on {}: asked for {}{}. {} is cached{}, and the largest free block is {}{}. {}\n{}",
              operation, full.device, format_bytes(bytes), limit ? ", with a limit of " + format_bytes(*limit) : "",
              format_bytes(cached),
              known && unreserved > 0 ? text(", {} is unused in all", format_bytes(cached + unreserved)) : "",
              format_bytes(largest), largest < bytes ? "" : ", which is kept for other sizes",
              known ? why_out_of_memory(parts, unreserved, bytes) : "The system refused more",
              lines.empty() ? text("  {}", parts) : lines);
}

}  // namespace

Runtime& runtime(Device device) {
  std::atomic<Runtime*>& slot = slot_of(device);
  if (Runtime* ready = slot.load(std::memory_order_acquire)) return *ready;
  const std::lock_guard guard(starting);
  if (!slot.load()) slot.store(start_runtime(device));
  return *slot.load();
}

void install_runtime(Device device, kernels::Driver& driver, kernels::Backend& backend) {
  const std::lock_guard guard(starting);
  if (slot_of(device).load()) fail("install_runtime", "expected a device that is not in use, got {}", device);
  slot_of(device).store(new Runtime{device, CachingAllocator(driver, device), &backend});
}

Block* Runtime::allocate(const char* operation, std::size_t bytes) {
  try {
    if (Block* block = allocator.allocate(bytes, memory_caching())) {
      if (!after_allocation) return block;
      const auto give_back = [this](Block* unused) { allocator.free(unused); };
      std::unique_ptr<Block, decltype(give_back)> held(block, give_back);
      after_allocation();
      return held.release();
    }
  } catch (const kernels::Failure& failure) {  // the driver is broken, not full
    fail(operation, "{}", failure.what());
  }
  throw OutOfMemory(out_of_memory_message(operation, *this, static_cast<std::int64_t>(bytes)));
}

void* Workspace::try_take(std::size_t bytes) {
  blocks_.reserve(blocks_.size() + 1);
  return keep(runtime_.allocator.try_allocate(std::max<std::size_t>(bytes, 1), memory_caching()));
}

void* Workspace::take(std::size_t bytes) {
  blocks_.reserve(blocks_.size() + 1);
  return keep(runtime_.allocate(operation_, std::max<std::size_t>(bytes, 1)));
}

void* Workspace::keep(Block* block) {
  if (!block) return nullptr;
  blocks_.push_back(block);
  return block->data();
}

void Workspace::give_back(void* data) {
  const auto held = std::find_if(blocks_.begin(), blocks_.end(), [&](Block* block) { return block->data() == data; });
  if (held == blocks_.end()) return;
  runtime_.allocator.free(*held);
  blocks_.erase(held);
}

}  // namespace detail

using detail::runtime;

void synchronize(Device device) {
  detail::with_backend("synchronize", runtime(device), [](kernels::Backend& backend) { backend.synchronize(); });
}

int get_num_threads() { return kernels::cpu::thread_count(); }

void set_num_threads(int count) {
  constexpr int most = kernels::cpu::most_threads;
  if (count < 1 || count > most) detail::fail("set_num_threads", "expected 1 to {} threads, got {}", most, count);
  kernels::cpu::set_thread_count(count);
}

MemoryStats memory_stats(Device device) { return runtime(device).allocator.stats(); }
void reset_peak_memory_stats(Device device) { runtime(device).allocator.reset_peaks(); }

std::vector<Device> devices_in_use() {
  std::vector<Device> devices;
  for (const auto& slot : detail::runtimes) {
    if (const detail::Runtime* started = slot.load()) devices.push_back(started->device);
  }
  return devices;
}

void empty_cache() {
  for (const Device device : devices_in_use()) runtime(device).allocator.release_cache();
}

void set_memory_limit(std::optional<std::int64_t> bytes, Device device) {
  if (bytes && *bytes < 0) detail::fail("set_memory_limit", "expected 0 bytes or more, got {}", *bytes);
  runtime(device).allocator.set_limit(bytes);
}

std::optional<std::int64_t> memory_limit(Device device) { return runtime(device).allocator.limit(); }

void set_allocator_settings(const AllocatorSettings& settings, Device device) {
  detail::check_settings("set_allocator_settings", settings);
  if (settings.expandable_segments && device.type() != DeviceType::meta) {
    detail::fail("set_allocator_settings", "expected a meta device for expandable_segments, got {}", device);
  }
  runtime(device).allocator.set_settings(settings);
}

AllocatorSettings allocator_settings(Device device) { return runtime(device).allocator.settings(); }
void set_memory_caching(bool enabled) { detail::caching().store(enabled); }
bool memory_caching() { return detail::caching().load(std::memory_order_relaxed); }

}  // namespace tally
