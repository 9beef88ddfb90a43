#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "tally/engine/core/ref.h"
#include "tally/engine/memory/runtime.h"

namespace tally::detail {

// A block of device memory, and the count of writes to it.
class Storage final : public Object {
 public:
  Storage(const char* operation, Device device, std::size_t bytes)
      : Object(detail::EngineKind{ObjectKind::storage}),
        runtime_(runtime(device)),
        block_(bytes ? runtime_.allocate(operation, bytes) : nullptr) {}
  // The same memory under counters of its own, for Tensor::data().
  explicit Storage(const Ref<Storage>& other)
      : Object(detail::EngineKind{ObjectKind::storage}),
        runtime_(other->runtime_),
        block_(other->block_),
        owner_(other->owner_ ? other->owner_ : other) {}
  ~Storage() override {
    if (is_unread && was_written) last_lost_write = serial();
    if (block_ && !owner_) runtime_.allocator.free(block_);
  }

  Device device() const { return runtime_.device; }
  char* data() const { return block_ ? static_cast<char*>(block_->data()) : nullptr; }
  const Storage& owner() const { return owner_ ? *owner_ : *this; }
  // An alias owns none.
  std::size_t owned_bytes() const { return block_ && !owner_ ? block_->requested : 0; }

  void list_edges(EdgeVisitor& visit) const override { visit(owner_, "memory"); }
  std::string describe() const override { return "Storage on " + to_string(device()); }

  std::atomic<std::uint32_t> version = 0;          // every write: data saved at another version is wrong
  std::atomic<std::uint32_t> recorded_writes = 0;  // writes that autograd recorded: older views are stale
  std::atomic<bool> is_optimizer_state = false;    // for the breakdown, which can tell every other role by its holders
  // These two are kept on the owner, so that they see through Tensor::data().
  mutable std::atomic<bool> was_written = false;  // in place
  mutable std::atomic<bool> is_unread = false;    // a copy from x[indices] that nothing but a write to it has read
  // The last such copy that this thread wrote to and dropped, by its serial number.
  static inline constinit thread_local std::uint64_t last_lost_write = 0;

 private:
  Runtime& runtime_;
  Block* block_;
  Ref<Storage> owner_;
};

}  // namespace tally::detail
