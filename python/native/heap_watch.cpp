#include "heap_watch.h"

#include <bit>

#include "sites.h"
#include "tally/analysis/balance/known_caches.h"
#include "tally/analysis/balance/native_leaks.h"
#include "tally/analysis/process/allocator_slots.h"
#include "tally/analysis/process/native_names.h"

namespace tally::python {
namespace {

using detail::Allocator, detail::HeapPile, detail::NativePile, detail::with_heap_locked;

// The hooks' lock guards it.
class ScriptContext final : public detail::HeapContext {
 public:
  static ScriptContext& instance() {
    static auto& context = *new ScriptContext;
    return context;
  }

  // Two stacks seldom agree in all three, and none takes a walk.
  detail::HeapPlace place(std::uintptr_t caller, std::uintptr_t depth) override {
    return detail::mixed(detail::mixed(detail::mixed(caller, 0), depth), own_instruction());
  }
  // The lowest bit says that the thread has no frames of its own.
  std::uint32_t describe() override {
    const SiteId own = sites.here(false).site;
    return own != 0 ? 2 * own : 2 * backward_site + 1;
  }

  Sites sites;
  SiteId backward_site = 0;
};

constexpr double least_followed = detail::least_native_leak / 2;

// A test has few steps, and can afford to have them all recorded.
detail::HeapWindows::Options options_for(bool is_strict) {
  constexpr std::int64_t blocks = 1 << 15;  // some milliseconds' worth
  return {.blocks_in_first = blocks * (is_strict ? 32 : 4), .blocks_in_later = blocks, .least_rate = least_followed};
}

}  // namespace

HeapWatch::HeapWatch(Host& host, bool is_strict)
    : host_(host), windows_(ScriptContext::instance(), options_for(is_strict)) {
  if (PyObject* ctypes = PyDict_GetItemString(PyImport_GetModuleDict(), "_ctypes")) {
    const nb::object file = nb::getattr(ctypes, "__file__", nb::str(""));
    detail::hook_foreign_calls_of(text_of(file).c_str());
  }
}

bool HeapWatch::has_unknown_keepers(std::span<const HeapPile> piles) const {
  double rate = 0;
  for (const HeapPile& pile : piles) rate += keepers_.contains(pile.place) ? 0 : pile.trend.rate;
  return rate > least_followed || (seeks_lost_ && !piles.empty());
}

bool HeapWatch::end_step() {
  constexpr std::int64_t first_look = 8;  // steps into a window
  if (!python_hooks_.have_held()) windows_.close();
  windows_.end_step();
  const auto age = static_cast<std::uint64_t>(windows_.age());
  is_due_ = windows_.is_closing() || (windows_.is_open() && age >= first_look && std::has_single_bit(age));
  return is_due_ && (has_piles_ || has_unknown_keepers(windows_.piles()));
}

void HeapWatch::begin_step(std::int64_t step) {
  is_due_ = false;
  windows_.begin_step(step);
  python_hooks_.want(windows_.listening() != detail::Listening::no);
}

void HeapWatch::close() {
  windows_.close();
  python_hooks_.want(false);
}

void HeapWatch::backward_begins() {
  ScriptContext& context = ScriptContext::instance();
  if (windows_.is_open()) with_heap_locked([&] { context.backward_site = context.sites.here(false).site; });
}

void HeapWatch::backward_ends() {
  if (windows_.is_open()) with_heap_locked([] { ScriptContext::instance().backward_site = 0; });
}

std::int64_t HeapWatch::own_bytes() const {
  std::int64_t bytes = windows_.own_bytes();
  with_heap_locked([&] { bytes += ScriptContext::instance().sites.own_bytes(); });
  return bytes;
}

void HeapWatch::name(std::span<const HeapPile> piles) {
  static auto& names = *new detail::NativeNames;
  std::vector<detail::Birth> births;
  std::vector<detail::Addresses> stacks;
  for (const HeapPile& pile : piles) {
    if (!pile.birth || named_.contains(*pile.birth)) continue;
    births.push_back(*pile.birth);
    stacks.push_back(pile.birth->stack);
  }
  detail::DebugInfo debug_info;  // it has files open, so it does not stay
  names.learn(stacks, debug_info);
  for (const detail::Birth& birth : births) {
    const std::string whole = names.whole(birth.stack);
    std::vector<Sites::Frame> frames;
    if (birth.context % 2 == 0 || detail::has_any(whole, {"torch::autograd::"}))
      with_heap_locked([&] { frames = ScriptContext::instance().sites.frames_of(birth.context / 2); });
    const detail::Origin origin = origin_of(frames, host_);
    NativePile pile = {.native_stack = names.shortened(birth.stack, debug_info)};
    constexpr std::size_t most_lines = 3;
    for (const auto& frame : std::span(origin.frames).first(std::min(origin.frames.size(), most_lines)))
      pile.lines.push_back(host_.line(frame.place.file, frame.place.line));
    if (origin.library) pile.library_line = host_.line(origin.library->place.file, origin.library->place.line);
    if (const detail::NativeCache* cache = detail::native_cache_in(whole)) pile.cache = cache->what;
    named_[birth] = std::move(pile);
  }
}

void HeapWatch::put_piles_into(detail::Recording& recording, const detail::Look& look, bool is_final,
                               nb::handle frames) {
  constexpr std::int64_t bytes_of_a_block = 32;  // of Python's, at least
  const detail::Meters& meters = look.meters;
  const std::int64_t reached = look.reached.bytes() - look.reached.device_bytes,
                     in_blocks = bytes_of_a_block * (meters.blocks.value_or(0) - look.reached_blocks);
  windows_.take_meters(meters.heap_used ? *meters.heap_used - reached + in_blocks : detail::Meters::Reading(),
                       meters.resident ? *meters.resident - reached : detail::Meters::Reading());

  std::vector<HeapPile> piles = windows_.piles();
  if (windows_.is_open() && (is_due_ || is_final) && has_unknown_keepers(piles)) {
    const std::map<detail::HeapPlace, Keeper> found = find_keepers(windows_, host_, frames);
    for (const HeapPile& pile : piles) {
      const auto keeper = found.find(pile.place);
      keepers_.try_emplace(pile.place, keeper != found.end() ? keeper->second : Keeper::python);
      if (keeper != found.end() && keeper->second == Keeper::c_code) keepers_[pile.place] = Keeper::c_code;
      if (keepers_[pile.place] >= Keeper::c_code) windows_.excuse(pile.place);
    }
  }

  std::vector<HeapPile> lost;
  double rate = 0;
  std::erase_if(piles, [&](const HeapPile& pile) {
    const auto keeper = keepers_.find(pile.place);
    if (keeper != keepers_.end() && keeper->second == Keeper::c_code && pile.birth) lost.push_back(pile);
    // One of Python's buffers that gets larger is a bytearray's or the like, which the walk can size.
    const bool is_left = keeper != keepers_.end() && keeper->second < Keeper::c_code &&
                         (pile.allocator <= Allocator::mapping || pile.blocks >= detail::fewest_rises);
    rate += is_left ? pile.trend.rate : 0;
    return !is_left;
  });
  if (!lost.empty()) {
    const HeapPile& most = *std::ranges::max_element(lost, {}, [](const HeapPile& pile) { return pile.trend.rate; });
    name({&most, 1});
    const NativePile& named = named_[most.birth.value_or(detail::Birth())];
    recording.lost_at = {named.lines, named.library_line};
    seeks_lost_ = false;
  }
  if (rate <= least_followed) piles.clear();
  name(piles);
  recording.piles.clear();
  for (const HeapPile& each : piles) {
    const bool is_named = each.birth && keepers_[each.place] == Keeper::nobody;
    NativePile& pile = recording.piles.emplace_back(is_named ? named_[*each.birth] : NativePile());
    pile.rate = each.trend.rate;
    pile.since = each.trend.since;
    pile.bytes = each.trend.gain;
    pile.rises = each.trend.rises;
    pile.began_late = each.trend.began_late;
    pile.multiplies = 2 * each.blocks > each.trend.rises;
    pile.slows_down = each.slows_down;
    pile.is_container = each.is_container;
    // Its next move may be as far off as the run is long, and must be heard.
    if (each.is_container && pile.rate >= detail::least_native_leak && windows_.is_open()) windows_.open_for(look.step);
    pile.is_objects = each.allocator == Allocator::python_objects;
  }
  has_piles_ = !piles.empty();
}

void HeapWatch::seek_lost_objects(const detail::Recording& recording) {
  constexpr int most_searches = 4;
  const bool has_line = !recording.lost_at.lines.empty() || recording.lost_at.library_line;
  seeks_lost_ = !has_line && searches_ < most_searches;
  if (seeks_lost_ && !windows_.is_open()) windows_.open_for(std::int64_t{16} << 2 * searches_++);
}

}  // namespace tally::python
