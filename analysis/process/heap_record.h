// The heap's blocks that were allocated in recorded steps, and what each place in the code has kept of them. Its clock
// counts recorded steps only. Its owner locks it.
#pragma once

#include <map>
#include <span>
#include <tuple>

#include "tally/analysis/growth/floor.h"
#include "tally/analysis/process/filling.h"
#include "tally/analysis/process/flat_table.h"
#include "tally/analysis/process/native_stack.h"
#include "tally/analysis/process/pages.h"

namespace tally::detail {

// Equal for blocks that the same code allocates in the same context. Never 0.
using HeapPlace = std::uint64_t;

enum class Allocator : std::uint8_t { heap, mapping, python_buffers, python_objects };

// The stack under which a block was allocated. `context` is a number of the collector's.
struct Birth {
  Addresses stack = {};
  std::uint32_t context = 0;
  bool operator<(const Birth& other) const { return std::tie(stack, context) < std::tie(other.stack, other.context); }
};

// A place whose blocks pile up.
struct HeapPile {
  HeapPlace place = 0;
  Allocator allocator = Allocator::heap;
  std::optional<Birth> birth = {};  // of most of its bytes
  Trend trend = {};                 // by the record's clock
  std::int64_t blocks = 0, mean_size = 0;
  bool slows_down = false;    // as a cache does
  bool is_container = false;  // one block that has moved, and was seen to fill
};

class HeapRecord {
 public:
  struct Block {
    std::uint32_t site = 0, birth = 0;
    std::int64_t bytes = 0;
  };
  struct Allocation {
    std::uintptr_t address;
    std::int64_t bytes;
    Allocator allocator;
    HeapPlace place;
    bool has_moved = false;  // by realloc
  };
  // If a place is a whole stack, its first block has the birth of all. Otherwise births are taken only for suspects.
  explicit HeapRecord(bool places_are_stacks) : places_are_stacks_(places_are_stacks) {}

  // Returns whether it wants the block's birth.
  bool allocated(const Allocation& block);
  void describe(std::uintptr_t address, const Birth& birth);
  // Returns the block's place, or 0 if it has none. `successor` is the block that this thread has just allocated.
  HeapPlace freed(std::uintptr_t address, std::uintptr_t successor = 0);
  // After that: whether the successor has joined a suspect, and so needs a birth.
  bool wants_birth_of(std::uintptr_t successor) {
    return std::exchange(undescribed_, 0) == successor && successor != 0;
  }
  // Returns false unless the mapping goes on after those bytes.
  bool trimmed(std::uintptr_t address, std::int64_t bytes);
  void freed_older(std::int64_t bytes);
  void end_step();

  std::vector<HeapPile> piles(std::int64_t warmup);
  // Forgets the blocks of each place that is not in `kept`, and has not risen of late either.
  void keep_only(std::span<const HeapPlace> kept, std::span<const HeapPlace> dropped, std::int64_t recent_steps);

  std::int64_t steps() const { return steps_; }
  std::int64_t bytes() const { return bytes_; }
  std::int64_t allocations() const { return allocations_; }
  bool is_spent() const { return allocations_ - step_began_at_ >= most_in_a_step; }
  bool is_full() const { return blocks_.size() >= most_blocks / 2; }
  const FlatTable<Block>& blocks() const { return blocks_; }
  HeapPlace place_of(const Block& block) const { return sites_[block.site].place; }
  Allocator allocator_of(const Block& block) const { return sites_[block.site].allocator; }
  std::int64_t own_bytes() const { return memory_.pages.bytes(); }

 private:
  // A step that never ends must not slow the job for ever, nor take its memory.
  static constexpr std::size_t most_blocks = 190'000, most_sites = 1 << 17;
  static constexpr std::int64_t most_in_a_step = 1 << 21;

  struct Site {
    HeapPlace place = 0;
    std::int64_t bytes = 0, blocks = 0;
    std::int32_t first_step = 0, last_step = 0;  // in which it allocated
    std::uint32_t series = 0, birth = 0;         // 0 if it has none yet
    Allocator allocator = Allocator::heap;
    std::uint8_t births_wanted = 0;  // in this step
    bool has_changed = false, was_kept = false, has_filled = false;
  };

  bool has_room() const { return blocks_.size() < most_blocks && !is_spent(); }
  void add_to(std::uint32_t site, std::int64_t bytes, std::int64_t blocks);
  void weigh_mappings();
  void look_at_containers();
  void enter_changes();
  void choose_births();
  void deduct_replacements(std::vector<HeapPile>& piles, std::int64_t warmup) const;

  bool places_are_stacks_;
  OwnMemory memory_;
  FlatTable<Block> blocks_{&memory_.pool};
  FlatTable<std::uint32_t> site_numbers_{&memory_.pool};
  std::pmr::vector<Site> sites_{&memory_.pool};
  std::pmr::vector<Floor> series_{1, &memory_.pool};
  std::pmr::vector<std::uint32_t> changed_{&memory_.pool};
  std::pmr::vector<std::uintptr_t> new_mappings_{&memory_.pool};
  std::pmr::vector<std::uintptr_t> newly_moved_{&memory_.pool};
  std::pmr::map<std::uintptr_t, Filling> fillings_{&memory_.pool};  // of containers that have moved, by address
  std::pmr::map<Birth, std::uint32_t> birth_numbers_{&memory_.pool};
  std::pmr::vector<const Birth*> births_{1, &memory_.pool};
  // What has been freed of blocks that are older than the loop's own, by the logarithm of their size.
  struct Released {
    std::int64_t bytes = 0;
    Floor series = {};
  };
  std::array<Released, 64> released_ = {};
  std::uint64_t changed_sizes_ = 0;
  std::uintptr_t undescribed_ = 0;
  std::int64_t steps_ = 0, bytes_ = 0, allocations_ = 0, step_began_at_ = 0, resumed_at_ = 0;
};

}  // namespace tally::detail
