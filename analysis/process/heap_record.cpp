#include "tally/analysis/process/heap_record.h"

#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "tally/analysis/process/read_words.h"

namespace tally::detail {
namespace {

constexpr std::int64_t least_filled = 4096;  // bytes: a smaller container doubles often enough

const std::int64_t page_bytes = sysconf(_SC_PAGESIZE);

void* pointer_to(std::uintptr_t address) {
  return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
}

bool begin_alike(std::uintptr_t a, std::uintptr_t b) {
  std::array<std::uint64_t, 4> words = {};
  return read_words(std::array{a, a + 8, b, b + 8}, words) && words[0] == words[2] && words[1] == words[3];
}

}  // namespace

void HeapRecord::add_to(std::uint32_t number, std::int64_t bytes, std::int64_t blocks) {
  Site& site = sites_[number];
  site.bytes += bytes;
  site.blocks += blocks;
  bytes_ += bytes;
  if (!std::exchange(site.has_changed, true)) changed_.push_back(number);
}

bool HeapRecord::allocated(const Allocation& block) {
  ++allocations_;
  // Its address is in use again, so a block that is still listed there was freed where no hook could hear.
  freed(block.address);
  const std::uint32_t* known = site_numbers_.find(block.place);
  if (!has_room() || (!known && sites_.size() >= most_sites)) return false;
  const auto number = known ? *known : static_cast<std::uint32_t>(sites_.size());
  const auto step = static_cast<std::int32_t>(steps_);
  if (!known) {
    sites_.push_back(
        {.place = block.place, .first_step = step, .allocator = block.allocator, .births_wanted = places_are_stacks_});
    site_numbers_.set(block.place, number);
  }
  blocks_.set(block.address, {number, 0, block.bytes});
  if (block.allocator == Allocator::mapping) new_mappings_.push_back(block.address);
  add_to(number, block.bytes, 1);
  Site& site = sites_[number];
  site.last_step = step;
  if (block.has_moved && site.series != 0 && block.bytes >= least_filled) newly_moved_.push_back(block.address);
  if (site.births_wanted == 0) return false;
  --site.births_wanted;
  return true;
}

void HeapRecord::describe(std::uintptr_t address, const Birth& birth) {
  constexpr std::size_t most_births = 1 << 14;  // for suspects
  Block* block = blocks_.find(address);
  if (!block || (!places_are_stacks_ && births_.size() >= most_births)) return;
  const auto [entry, is_new] = birth_numbers_.try_emplace(birth, static_cast<std::uint32_t>(births_.size()));
  if (is_new) births_.push_back(&entry->first);
  (places_are_stacks_ ? sites_[block->site].birth : block->birth) = entry->second;
}

HeapPlace HeapRecord::freed(std::uintptr_t address, std::uintptr_t successor) {
  constexpr std::int64_t least_moved = 64, most_growth = 4;
  const std::optional<Block> block = blocks_.erase(address);
  if (!block) return 0;
  fillings_.erase(address);
  const Site& site = sites_[block->site];
  // A container that moves to a larger block keeps its place, though another line may have made it move.
  if (Block* next = successor && site.series != 0 && site.blocks <= 2 && block->bytes >= least_moved
                        ? blocks_.find(successor)
                        : nullptr;
      next && (site.blocks == 1 || next->site == block->site) && next->bytes > block->bytes &&
      next->bytes <= most_growth * block->bytes && begin_alike(address, successor)) {
    add_to(std::exchange(next->site, block->site), -next->bytes, -1);
    add_to(block->site, next->bytes, 1);
    if (!places_are_stacks_) undescribed_ = successor;
    if (next->bytes >= least_filled) newly_moved_.push_back(successor);
  } else if (site.first_step == site.last_step && site.last_step + 1 < steps_) {
    freed_older(block->bytes);
  }
  add_to(block->site, -block->bytes, -1);
  return site.place;
}

bool HeapRecord::trimmed(std::uintptr_t address, std::int64_t bytes) {
  const Block* whole = bytes > 0 ? blocks_.find(address) : nullptr;
  const std::int64_t gone = (bytes + page_bytes - 1) / page_bytes * page_bytes;
  if (!whole || whole->bytes <= gone) return false;
  const Block rest = {whole->site, whole->birth, whole->bytes - gone};
  blocks_.erase(address);
  fillings_.erase(address);
  blocks_.set(address + gone, rest);
  new_mappings_.push_back(address + gone);
  add_to(rest.site, -gone, 0);
  return true;
}

void HeapRecord::freed_older(std::int64_t bytes) {
  if (!has_room() || steps_ == resumed_at_) return;  // a window's first step frees what the step before has left
  const auto size = std::bit_width(static_cast<std::uint64_t>(bytes));
  released_[size].bytes += bytes;
  changed_sizes_ |= std::uint64_t{1} << size;
}

// Much that is mapped is never touched.
void HeapRecord::weigh_mappings() {
  for (const std::uintptr_t address : new_mappings_) {
    Block* block = blocks_.find(address);
    if (!block || allocator_of(*block) != Allocator::mapping) continue;
    std::array<unsigned char, 4096> pages = {};
    std::int64_t resident = 0;
    // Its end may have been trimmed off, and mincore refuses a range with a hole.
    for (std::int64_t at = 0, most = std::ssize(pages); at < block->bytes && most > 0;) {
      const std::int64_t count = std::min(most, (block->bytes - at + page_bytes - 1) / page_bytes);
      if (mincore(pointer_to(address + at), count * page_bytes, pages.data()) != 0) {
        most = count / 2;
        continue;
      }
      resident += page_bytes * std::count_if(pages.begin(), pages.begin() + count, [](auto each) { return each & 1; });
      at += count * page_bytes;
    }
    add_to(block->site, resident - std::exchange(block->bytes, resident), 0);
  }
  new_mappings_.clear();
}

void HeapRecord::look_at_containers() {
  constexpr std::size_t most_containers = 16;
  for (const std::uintptr_t address : newly_moved_) {
    if (const Block* block = blocks_.find(address);
        block && block->bytes >= least_filled && fillings_.size() < most_containers)
      fillings_.try_emplace(address, address, block->bytes);
  }
  newly_moved_.clear();
  for (auto& [address, filling] : fillings_) {
    if (filling.look(steps_)) sites_[blocks_.find(address)->site].has_filled = filling.trend(steps_, 0).grows;
  }
}

void HeapRecord::enter_changes() {
  constexpr std::uint8_t births_a_step = 64;  // for a place that allocates many, and keeps few
  const auto enter = [&](Floor& series, std::int64_t value) {
    if (series.is_empty()) series.add(steps_ - 1, 0);
    series.add(steps_, value);
  };
  for (const std::uint32_t number : changed_) {
    Site& site = sites_[number];
    site.has_changed = false;
    if (site.series == 0 && site.bytes == 0) continue;
    if (site.series == 0) {
      series_.emplace_back();
      site.series = static_cast<std::uint32_t>(series_.size() - 1);
    }
    Floor& series = series_[site.series];
    enter(series, site.bytes);
    // What only lives from one step into the next has a single rise.
    if (!places_are_stacks_) site.births_wanted = series.rises() > 1 ? births_a_step : 0;
  }
  changed_.clear();
  for (; changed_sizes_ != 0; changed_sizes_ &= changed_sizes_ - 1) {
    Released& released = released_[std::countr_zero(changed_sizes_)];
    enter(released.series, released.bytes);
  }
}

void HeapRecord::end_step() {
  ++steps_;
  step_began_at_ = allocations_;
  weigh_mappings();
  look_at_containers();
  enter_changes();
}

void HeapRecord::keep_only(std::span<const HeapPlace> kept, std::span<const HeapPlace> dropped,
                           std::int64_t recent_steps) {
  constexpr std::size_t most_followed = 1 << 13;
  std::pmr::vector<Site> sites(&memory_.pool);
  std::pmr::vector<Floor> series(1, &memory_.pool);
  FlatTable<std::uint32_t> numbers(&memory_.pool);
  std::size_t followed = 0;
  for (Site& site : sites_) {
    Floor& own = series_[site.series];
    const bool has_risen = site.was_kept && own.rises() >= fewest_rises && own.last_rise() > steps_ - recent_steps;
    if (std::ranges::binary_search(dropped, site.place)) continue;
    if (std::ranges::binary_search(kept, site.place) || has_risen) {
      site.was_kept = true;
    } else if (site.was_kept) {  // its series remembers that it has piled up before
      own.add(steps_, site.bytes = site.blocks = 0);
    }
    if (!site.was_kept) continue;
    followed += site.blocks;
    site.series = static_cast<std::uint32_t>(series.size());
    site.has_changed = false;
    series.push_back(std::move(own));
    numbers.set(site.place, static_cast<std::uint32_t>(sites.size()));
    sites.push_back(site);
  }

  // Of very many blocks, each that stays stands for those of its place that go.
  const std::size_t stride = followed / most_followed + 1;
  FlatTable<Block> blocks(&memory_.pool);
  std::pmr::vector<std::pair<std::size_t, std::uintptr_t>> counts_and_heirs(sites.size(), &memory_.pool);
  bytes_ = 0;
  for (const auto& [address, block] : blocks_.entries()) {
    const std::uint32_t* number = address != 0 ? numbers.find(place_of(block)) : nullptr;
    if (!number || sites[*number].blocks == 0) continue;
    auto& [count, heir] = counts_and_heirs[*number];
    if (count++ % stride == 0) blocks.set(heir = address, {*number, block.birth, 0});
    blocks.find(heir)->bytes += block.bytes;
    bytes_ += block.bytes;
  }
  changed_.clear();
  fillings_.clear();
  resumed_at_ = steps_;
  sites_.swap(sites);
  series_.swap(series);
  std::swap(site_numbers_, numbers);
  std::swap(blocks_, blocks);
}

void HeapRecord::choose_births() {
  std::map<std::pair<std::uint32_t, std::uint32_t>, std::int64_t> bytes;  // by site and birth
  for (const auto& [address, block] : blocks_.entries()) {
    if (address != 0 && block.birth != 0) bytes[{block.site, block.birth}] += block.bytes;
  }
  std::map<std::uint32_t, std::int64_t> most;
  for (const auto& [key, sum] : bytes) {
    if (sum <= most[key.first]) continue;
    most[key.first] = sum;
    sites_[key.first].birth = key.second;
  }
}

// A ring buffer that was full before the record began gains recorded blocks as fast as it loses older ones. Only their
// size tells which pile it is.
void HeapRecord::deduct_replacements(std::vector<HeapPile>& piles, std::int64_t warmup) const {
  constexpr double widest_ratio = 8, least_left = 0.4;
  std::vector<double> left;
  left.reserve(piles.size());
  for (const HeapPile& pile : piles) left.push_back(pile.trend.rate);
  for (std::size_t size = 0; size < released_.size(); ++size) {
    if (released_[size].series.is_empty()) continue;
    const auto ratio_of = [&](std::size_t index) {
      const double ratio = static_cast<double>(piles[index].mean_size) / std::ldexp(0.75, static_cast<int>(size));
      return left[index] > 0 ? std::max(ratio, 1 / ratio) : HUGE_VAL;
    };
    for (double rate = released_[size].series.count_trend(steps_, warmup).rate; rate > 0 && !piles.empty();) {
      std::size_t nearest = 0;
      for (std::size_t i = 1; i < piles.size(); ++i) nearest = ratio_of(i) < ratio_of(nearest) ? i : nearest;
      if (ratio_of(nearest) > widest_ratio) break;
      const double part = std::min(rate, left[nearest]);
      rate -= part;
      left[nearest] -= part;
    }
  }
  std::size_t index = 0;
  std::erase_if(piles, [&](const HeapPile& pile) { return left[index++] < least_left * pile.trend.rate; });
}

std::vector<HeapPile> HeapRecord::piles(std::int64_t warmup) {
  if (!places_are_stacks_) choose_births();
  std::vector<HeapPile> found;
  std::map<HeapPlace, Trend> filling;
  for (const auto& [address, each] : fillings_) filling[place_of(*blocks_.find(address))] = each.trend(steps_, warmup);
  for (const Site& site : sites_) {
    const Floor& series = series_[site.series];
    if (series.rises() < 2) continue;
    Trend trend = series.byte_trend(steps_, warmup);
    if (!trend.grows && filling.contains(site.place)) trend = filling[site.place];
    if (!trend.grows) continue;
    const std::int64_t late = std::max<std::int64_t>((steps_ - trend.since) / 3, 1);
    found.push_back({site.place, site.allocator, site.birth ? std::optional(*births_[site.birth]) : std::nullopt, trend,
                     site.blocks, site.bytes / std::max<std::int64_t>(site.blocks, 1),
                     2 * static_cast<double>(series.gain_after(steps_ - late)) < trend.rate * static_cast<double>(late),
                     site.has_filled});
  }
  deduct_replacements(found, warmup);
  return found;
}

}  // namespace tally::detail
