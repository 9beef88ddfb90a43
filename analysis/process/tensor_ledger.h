// Every live block of tensor memory, and the blocks of the step in which there was most of it. Its owner locks it.
//
// An event for which its own tables have no room throws, and leaves them usable.
//
// It goes by rounds, which are steps as a model sees them: one begins with the first call of a model after a backward,
// or when a call comes round again. So each batch of a validation is a round, even within a step of training.
#pragma once

#include <deque>
#include <list>
#include <map>

#include "tally/analysis/peak/moment.h"
#include "tally/analysis/process/flat_table.h"
#include "tally/analysis/process/pages.h"

namespace tally::detail {

class TensorLedger {
 public:
  using Address = std::uintptr_t;
  struct Request {
    std::string_view device;
    std::int64_t bytes = 0;
    SiteId site = 0;
    ModuleId module = 0;
    bool is_in_backward = false;
    std::int64_t reserved = 0;    // by the device's allocator, if it says
    std::int64_t cached = 0;      // or else what it has free, at a refusal
    bool may_be_retried = false;  // with less, by the same operation, as cuDNN's are. Then memory has not run out
  };

  // What the allocator does.
  void allocated(Address address, const Request& request);
  void freed(Address address);
  void refused(const Request& request);
  bool has(Address address) const { return live_.find(address) != nullptr; }

  // What autograd does with a block.
  struct Saver {
    SiteId site = 0;
    ModuleId module = 0;
    bool is_in_evaluation = false;  // the model was told that it is not training
    bool has_its_result = false;    // the operation has allocated that already
  };
  void saved(Address address, const Saver& saver);
  void used(Address address);
  void released(Address address);

  // What a walk finds. Any role but saved_for_backward means that the graph is not the only holder.
  void found(Address address, Role role, ModuleId owner = 0);
  void adopt(Address address, std::string_view device, std::int64_t bytes);  // a block that is older than the ledger

  // What the loop does. `place` is equal for calls from equal stacks.
  void call_begins(std::uint64_t place, SiteId site);
  void takes_input(Address address, std::int64_t elements);
  void call_ends() { results_end_ = now_; }
  void backward_begins();
  void backward_ends();
  void step_ends();
  void forget_peaks();
  void count_steps_anew();  // those so far were only preparation

  // Of the device that ran out of memory, or else of the fullest accelerator. If the program `has_finished`, no
  // backward is still to come.
  Moments moments(bool has_finished) const;
  bool has_heard_from(std::string_view device) const;
  bool has_refusal() const;
  std::int64_t own_bytes() const { return memory_.pages.bytes(); }

  bool has_roles = true;  // false if the owner cannot hear autograd

 private:
  struct Book;
  struct Block : Span {
    Book* book = nullptr;
    std::uint32_t round = 0;
    std::uint16_t saves = 0;      // that have not been released
    bool is_held : 1 = false;     // by more than graphs
    bool is_pending : 1 = false;  // only a graph holds it, and no backward has come
    bool is_of_backward : 1 = false;
  };
  struct Round {
    Tick begin = 0;
    std::int64_t step = 0;
    Tick results_from = 0, results_to = 0;  // the last round's, from its start to the end of its last call
    Tick piled_from = 0, piled_to = 0;      // from the end of the first step to the start of the last
    std::int64_t input = 0;
    SiteId site = 0;
  };
  // The blocks of one round. Old ones that are alike share an entry, since there may be millions.
  struct Roll {
    explicit Roll(std::pmr::memory_resource* memory) : blocks(memory), old(memory) {}
    void add(Block block, const Round& round, Tick end);

    std::pmr::vector<Block> blocks;
    std::pmr::map<std::tuple<SiteId, ModuleId, Role, Tick, bool>, std::size_t> old;
  };
  struct Record {
    explicit Record(std::pmr::memory_resource* memory) : dead(memory) {}
    bool is_open() const { return at > 0 && end == never; }

    Round round;
    Tick at = 0, end = never;
    std::int64_t level = 0;
    Roll dead;  // once the round is over
  };
  struct Batches {
    std::int64_t count = 0, input = 0, highest = 0;
  };
  // One device. Its levels leave out `adopted`, which was there all along.
  struct Book {
    Book(std::string_view name, std::pmr::memory_resource* memory)
        : device(name), dead(memory), highest(memory), refusal(memory), batches(memory) {}

    std::string device;
    std::int64_t level = 0, adopted = 0, pending = 0, most_reserved = 0;
    std::int64_t in_round = 0, in_backward = 0;  // the highest levels
    Moment::Floors floors;
    Roll dead;  // in this round
    Record highest, refusal;
    Request request;                                         // that was refused
    std::uint32_t refused_in = 0;                            // that round
    bool is_of_next_step = false;                            // that request, since it was for the next batch
    std::pmr::map<std::pair<SiteId, int>, Batches> batches;  // rounds, by their call and the size of its input
  };
  struct Site {
    bool was_used = false, was_wasted = false, is_in_evaluation = false, makes_inputs = false;
  };

  Book& book_of(std::string_view device);
  Block* find(Address address);
  void enter(Address address, const Block& block);
  Site& site_of(SiteId site);
  static void settle(Block& block);
  Block with_role(Block block) const;
  void begin_round();
  void mark_end();

  // tensor_ledger_peaks.cpp
  Moment moment_of(const Book& book, const Record& record, bool has_finished) const;
  static void compare_batches(const Book& book, Moment& moment);

  OwnMemory memory_;
  FlatTable<Block*> live_{&memory_.pool};
  std::pmr::deque<Block> blocks_{&memory_.pool};  // one that has no book is spare
  std::pmr::vector<Block*> spare_{&memory_.pool};
  std::pmr::list<Book> books_{&memory_.pool};
  std::pmr::vector<Site> sites_{&memory_.pool};
  std::pmr::vector<std::uint64_t> places_{&memory_.pool};  // of this round's calls
  Round round_;
  std::uint32_t rounds_ = 0;
  Tick now_ = 0, results_end_ = 0, backward_end_ = 0;
  std::array<Tick, 3> ends_ = {};  // the first, and the last two
  std::int64_t steps_ = 0;
  bool has_had_backward_ = false, has_ended_step_ = false;  // this round
};

}  // namespace tally::detail
