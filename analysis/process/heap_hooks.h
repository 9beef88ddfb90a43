// Hears malloc and its kin, new and mmap, in every library and thread, and tells each open record. While no record
// listens, the libraries call the allocator directly.
#pragma once

#include <functional>

#include "tally/analysis/process/heap_record.h"

namespace tally::detail {

// What a collector knows of the thread that allocates. A process has one, which is never destroyed.
class HeapContext {
 public:
  // For every block, so it must be quick. `depth` is that of the thread's native stack.
  virtual HeapPlace place(std::uintptr_t caller, std::uintptr_t depth) = 0;
  // For a birth. The hooks' lock is held.
  virtual std::uint32_t describe() = 0;

 protected:
  ~HeapContext() = default;
};

enum class Listening : std::uint8_t { no, to_frees, to_all };

// Sets the hooks or removes them, as the records need. Call it in each step, for libraries that are new. Returns false
// where calls to malloc cannot be heard, as when the program has its own.
bool listen(HeapRecord& record, Listening listening, HeapContext& context);
// False for a record that has missed a block for want of memory, or was left behind by a fork.
bool is_listening(const HeapRecord& record);

// Runs `work` while no hook touches a record. It must not wait for another thread.
void with_heap_locked(const std::function<void()>& work);

// Runs `work` unrecorded, and returns the bytes that it took from the heap, if the hooks are set.
std::int64_t book_heap_of(const std::function<void()>& work);

// One call to an allocator. What that calls in turn is passed over.
class HeapCall {
 public:
  // In the hook itself, so that the address is its caller's.
  [[gnu::always_inline]] explicit HeapCall(Allocator allocator)
      : allocator_(allocator), caller_(reinterpret_cast<std::uintptr_t>(__builtin_return_address(0))) {}

  // Before the call. Of a mapping, it may free only the first bytes.
  void frees(void* block, std::size_t unmapped = 0);
  // After it. If the call has also freed a block, this one takes its place.
  void* allocated(void* block, std::size_t bytes);

 private:
  Unrecorded inside_{PassedOver::all};
  Allocator allocator_;
  std::uintptr_t caller_;
  HeapPlace inherited_ = 0;
};

}  // namespace tally::detail
