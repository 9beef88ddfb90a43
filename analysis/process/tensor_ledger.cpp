// The events. Each takes a look into one table, and a few additions.
#include "tally/analysis/process/tensor_ledger.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace tally::detail {

void TensorLedger::Roll::add(Block block, const Round& round, Tick end) {
  block.is_piled =
      block.born > round.piled_from && block.born <= round.piled_to && block.role >= Role::saved_for_backward;
  blocks.push_back(block);
  if (block.born > round.results_from || block.role == Role::saved_for_backward) return;
  const auto [entry, is_new] = old.try_emplace(
      {block.site, block.made_in, block.role, block.died > end ? never : block.died, bool{block.is_piled}},
      blocks.size() - 1);
  if (is_new) return;
  blocks.pop_back();
  blocks[entry->second].bytes += block.bytes;
  blocks[entry->second].blocks += block.blocks;
}

TensorLedger::Book& TensorLedger::book_of(std::string_view device) {
  const auto book = std::ranges::find(books_, device, &Book::device);
  return book != books_.end() ? *book : books_.emplace_back(device, &memory_.pool);
}

TensorLedger::Block* TensorLedger::find(Address address) {
  Block* const* entry = live_.find(address);
  return entry ? *entry : nullptr;
}

void TensorLedger::enter(Address address, const Block& block) {
  if (spare_.empty()) spare_.push_back(&blocks_.emplace_back());
  live_.set(address, spare_.back());
  *spare_.back() = block;
  spare_.pop_back();
}

TensorLedger::Site& TensorLedger::site_of(SiteId site) {
  if (site >= sites_.size()) sites_.resize(site + 1);
  return sites_[site];
}

void TensorLedger::settle(Block& block) {
  if (block.is_pending) block.book->pending -= block.bytes;
  block.is_pending = false;
}

// What a backward makes and leaves behind is a gradient.
TensorLedger::Block TensorLedger::with_role(Block block) const {
  if (block.role != Role::other) return block;
  if (block.saved_at > 0 && !block.is_held) {
    block.role = Role::saved_for_backward;
  } else if (block.is_of_backward && block.born <= backward_end_) {
    block.role = Role::gradients;
  }
  return block;
}

void TensorLedger::allocated(Address address, const Request& request) {
  constexpr Tick longest_round = 1 << 15;  // which bounds the list of the dead
  if (now_ - round_.begin >= longest_round) begin_round();
  Book& book = book_of(request.device);
  if (book.request.may_be_retried && book.refusal.is_open() && book.refusal.at == now_ &&
      book.request.site == request.site)
    book.refusal.at = 0;

  freed(address);  // in case that was not heard, or this is heard twice
  Block block = {
      {.bytes = request.bytes, .born = ++now_, .site = request.site, .made_in = request.module}, &book, rounds_};
  block.is_of_backward = request.is_in_backward;
  enter(address, block);
  book.level += request.bytes;
  book.most_reserved = std::max(book.most_reserved, request.reserved);
  book.in_round = std::max(book.in_round, book.level);
  book.in_backward = std::max(book.in_backward, book.level);
  book.floors.unsaved = std::max(book.floors.unsaved, book.level - book.pending);
  if (book.level <= book.highest.level && book.highest.at > 0) return;
  book.highest.at = now_;
  book.highest.end = never;
  book.highest.level = book.level;
}

void TensorLedger::freed(Address address) {
  Block* entry = find(address);
  if (!entry) return;
  Block block = with_role(*entry);
  live_.erase(address);
  entry->book = nullptr;
  Book& book = *block.book;
  if (block.is_pending && block.born > book.refusal.at) site_of(block.saved_by).was_wasted = true;
  settle(block);
  block.died = now_ + 1;
  book.level -= block.bytes;
  spare_.push_back(entry);
  book.dead.add(block, round_, never);
  for (Record* record : {&book.highest, &book.refusal}) {
    if (record->end != never && block.born <= record->end) record->dead.add(block, record->round, record->end + 1);
  }
}

void TensorLedger::refused(const Request& request) {
  Book& book = book_of(request.device);
  book.request = request;
  book.request.device = {};
  if (request.cached > 0) book.request.reserved = book.level + book.adopted + request.cached;
  book.is_of_next_step = request.site < sites_.size() && sites_[request.site].makes_inputs && request.module == 0 &&
                         results_end_ > round_.begin;
  book.refused_in = rounds_;
  book.refusal.at = ++now_;
  book.refusal.end = never;
  book.refusal.level = book.level;
}

void TensorLedger::saved(Address address, const Saver& saver) {
  Block* block = find(address);
  if (!block) return;
  block->saved_at = std::max<Tick>({now_ - saver.has_its_result, block->born, 1});
  block->saved_by = saver.site;
  block->saved_in = saver.module;
  site_of(saver.site).is_in_evaluation = saver.is_in_evaluation;
  ++block->saves;
  // A batch is made in the round before its own. Anything older has been waiting in some variable.
  if (rounds_ > block->round + 1) found(address, Role::other);
  if (block->is_held || block->is_pending) return;
  block->is_pending = true;
  block->book->pending += block->bytes;
}

void TensorLedger::used(Address address) {
  Block* block = find(address);
  if (!block) return;
  block->used_at = std::min(block->used_at, now_ + 1);
  site_of(block->saved_by).was_used = true;
  settle(*block);
}

void TensorLedger::released(Address address) {
  Block* block = find(address);
  if (block && block->saves > 0 && --block->saves == 0) found(address, Role::other);
}

void TensorLedger::found(Address address, Role role, ModuleId owner) {
  Block* block = find(address);
  if (!block) return;
  if (role == Role::saved_for_backward) return void(block->saved_at = std::max<Tick>(block->saved_at, 1));
  block->role = std::min(block->role, role);
  block->is_held = true;
  if (owner != 0) block->made_in = owner;
  settle(*block);
}

void TensorLedger::adopt(Address address, std::string_view device, std::int64_t bytes) {
  if (has(address)) return;
  Book& book = book_of(device);
  enter(address, {{.bytes = bytes}, &book});
  book.adopted += bytes;
}

void TensorLedger::begin_round() {
  for (Book& book : books_) {
    constexpr double classes_in_a_doubling = 8;
    Batches& batches =
        book.batches[{round_.site, static_cast<int>(classes_in_a_doubling * std::log2(round_.input + 1))}];
    batches = {batches.count + 1, std::max(batches.input, round_.input),
               std::max(batches.highest, std::exchange(book.in_round, 0))};
    for (Record* record : {&book.highest, &book.refusal}) {
      if (!record->is_open()) continue;
      record->round = round_;
      record->end = now_;
      record->dead.old.clear();
      record->dead = book.dead;
    }
    book.dead.blocks.clear();
    book.dead.old.clear();
  }
  round_ = {.begin = now_,
            .step = round_.step > 0 ? steps_ + 1 : 0,
            .results_from = round_.begin,
            .results_to = results_end_,
            .piled_from = ends_[0],
            .piled_to = ends_[1]};
  ++rounds_;
  places_.clear();
  has_had_backward_ = has_ended_step_ = false;
}

void TensorLedger::call_begins(std::uint64_t place, SiteId site) {
  if (has_had_backward_ || std::ranges::count(places_, place) > 0 || (places_.empty() && now_ > round_.begin))
    begin_round();
  if (places_.empty()) round_.site = site;
  constexpr std::size_t most_places = 256;  // a round comes round to one of its first
  if (places_.size() < most_places) places_.push_back(place);
  if (places_.size() == 1) round_.step = steps_ + 1;
}

void TensorLedger::takes_input(Address address, std::int64_t elements) {
  if (places_.size() == 1) round_.input += elements;
  Block* block = find(address);
  if (!block) return;
  block->is_input = true;
  if (places_.size() == 1) site_of(block->site).makes_inputs = true;
}

void TensorLedger::backward_begins() {
  round_.step = std::max<std::int64_t>(round_.step, 1);
  for (Book& book : books_) book.in_backward = book.level;
}

// Of a step or of a backward, since the owner may take some steps to notice a new loop.
void TensorLedger::mark_end() {
  if (now_ > ends_[2]) ends_ = {ends_[0] == 0 ? now_ : ends_[0], ends_[2], now_};
}

void TensorLedger::backward_ends() {
  has_had_backward_ = true;
  results_end_ = backward_end_ = now_;
  mark_end();
  for (Book& book : books_) book.floors.training = std::max(book.floors.training, book.in_backward - book.pending);
}

// A loop that calls no model has only its steps for rounds.
void TensorLedger::step_ends() {
  ++steps_;
  mark_end();
  round_.step = std::max<std::int64_t>(round_.step, 1);
  if (places_.empty() || std::exchange(has_ended_step_, true)) begin_round();
}

void TensorLedger::forget_peaks() {
  for (Book& book : books_) book.highest.at = book.refusal.at = 0;
}

void TensorLedger::count_steps_anew() {
  steps_ = round_.step = 0;
  ends_ = {backward_end_, 0, backward_end_};
  for (Book& book : books_) book.highest.round.step = book.refusal.round.step = 0;
}

bool TensorLedger::has_heard_from(std::string_view device) const {
  return std::ranges::any_of(books_, [&](const Book& book) { return book.device == device && book.highest.at > 0; });
}

bool TensorLedger::has_refusal() const {
  return std::ranges::any_of(books_, [](const Book& book) { return book.refusal.is_open(); });
}

}  // namespace tally::detail
