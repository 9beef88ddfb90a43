// Turns the ledger's records into evidence.
#include <algorithm>

#include "tally/analysis/process/tensor_ledger.h"

namespace tally::detail {

// The usual input of a call is its largest, once the largest tenth are left out.
void TensorLedger::compare_batches(const Book& book, Moment& moment) {
  constexpr std::int64_t fewest = 4;
  std::int64_t all = 0, counted = 0;
  for (const auto& [kind, batches] : book.batches) all += kind.first == moment.input_site ? batches.count : 0;
  for (const auto& [kind, batches] : book.batches) {
    if (kind.first == moment.input_site) {
      if (all < fewest || counted >= all - std::max<std::int64_t>(all / 10, 1)) continue;
      counted += batches.count;
      moment.usual_input = batches.input;
    }
    moment.floors.usual_batch = std::max(moment.floors.usual_batch, batches.highest + book.adopted);
  }
}

Moment TensorLedger::moment_of(const Book& book, const Record& record, bool has_finished) const {
  const Round& round = record.is_open() ? round_ : record.round;
  const bool is_refusal = &record == &book.refusal;
  Moment moment = {.device = book.device,
                   .step = round.step + (is_refusal && book.is_of_next_step),
                   .begin = round.begin,
                   .at = record.at,
                   .end = is_refusal ? record.at : std::min(record.end, now_),
                   .has_roles = has_roles,
                   .asked = is_refusal ? book.request.bytes : 0,
                   .floors = {book.floors.unsaved + book.adopted, book.floors.training + book.adopted},
                   .input = round.input,
                   .input_site = round.site};
  compare_batches(book, moment);
  for (SiteId site = 0; site < sites_.size(); ++site) {
    if (sites_[site].was_used) moment.used_sites.push_back(site);
  }

  Pages pages;
  std::pmr::monotonic_buffer_resource scratch(&pages);
  Roll roll(&scratch);
  roll = record.is_open() ? book.dead : record.dead;
  for (const Block& block : blocks_) {
    if (block.book == &book && block.born <= moment.end) roll.add(with_role(block), round, moment.end);
  }
  moment.spans.reserve(roll.blocks.size());
  for (const Block& block : roll.blocks) {
    if (block.born > moment.end) continue;
    Span& span = moment.spans.emplace_back(block);
    const Site site = block.saved_by < sites_.size() ? sites_[block.saved_by] : Site();
    // Running out of memory keeps a backward from coming, and that is no fault of the graph's.
    const bool is_over = site.was_wasted || (has_finished && !span.is_alive(book.refusal.at));
    using Fate = Span::Fate;
    span.fate = site.was_used || span.born == 0 ? Fate::used
                : is_over                       ? Fate::wasted
                : site.is_in_evaluation         ? Fate::doubtful
                                                : Fate::awaited;
    span.is_left_over = span.born > round.results_from && span.born <= round.results_to && !span.is_input &&
                        span.role >= Role::saved_for_backward && span.saved_at <= round.results_to &&
                        (span.used_at <= round.begin || span.used_at == never);
    if (block.is_piled && span.is_alive(moment.at)) moment.piled += span.bytes;
  }
  std::ranges::sort(moment.spans, {}, [](const Span& span) { return std::pair(span.born, span.bytes); });
  return moment;
}

Moments TensorLedger::moments(bool has_finished) const {
  Moments moments;
  const auto book = std::ranges::max_element(books_, {}, [](const Book& each) {
    return std::tuple(each.refusal.at, each.highest.at > 0, each.device != "cpu", each.highest.level + each.adopted);
  });
  if (book == books_.end()) return moments;
  if (book->highest.at > 0) moments.highest = moment_of(*book, book->highest, has_finished);
  moments.most_reserved = book->most_reserved;
  if (book->refusal.at == 0) return moments;
  moments.refusal = moment_of(*book, book->refusal, has_finished);
  moments.refused_site = book->request.site;
  moments.reserved = book->request.reserved;
  moments.was_survived = has_finished || rounds_ > book->refused_in + 1;  // a handler may call the model once
  return moments;
}

}  // namespace tally::detail
