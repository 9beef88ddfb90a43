#include "tally/analysis/report/peak_text.h"

#include <algorithm>
#include <numeric>

#include "tally/analysis/holder/source.h"
#include "tally/engine/core/bytes.h"

namespace tally::detail {
namespace {

// A snapshot knows the function and not the text.
std::string frame_in_words(const Origin::Frame& frame) {
  return text("{}    {}", short_name(frame.place), frame.place.text.empty() ? frame.function : frame.place.text);
}

// " = saved for backward 256 MiB + other tensors 144 MiB", largest first.
std::string sum_of(const std::optional<Parts>& parts) {
  if (!parts) return "";
  std::array<std::size_t, role_count> order = {};
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](std::size_t role) { return (*parts)[role]; });
  std::string sum;
  for (const std::size_t role : order) {
    if ((*parts)[role] > 0)
      sum += text(" {} {} {}", sum.empty() ? '=' : '+', role_names[role], format_bytes((*parts)[role]));
  }
  return sum;
}

std::string where_and_when(const Peak& peak) {
  return (peak.device == "cpu" ? "" : " on " + peak.device) + (!peak.step        ? ""
                                                               : *peak.step == 0 ? " before the first step"
                                                                                 : text(" in step {}", *peak.step));
}

std::string modules_in_words(const std::vector<std::string>& names) {
  if (names.empty()) return "";
  const char* noun = std::isdigit(static_cast<unsigned char>(names[0][0])) == 0 ? ""
                     : names.size() > 1                                         ? "modules "
                                                                                : "module ";
  if (names.size() == 1) return text("in {}{}, ", noun, names[0]);
  return text("in {}{}{} and {}, ", noun, names[0], names.size() > 2 ? ", " + names[1] : "",
              names.size() > 3 ? text("{} more", names.size() - 2) : names.back());
}

std::string what_it_is(const PeakLine& line, const Peak& peak) {
  if (!peak.parts) return "in " + with_noun(line.blocks, "block");
  const auto* most = std::ranges::max_element(line.parts);
  return text("{}{}{}", modules_in_words(line.modules), *most < line.bytes - line.bytes / 10 ? "mostly " : "",
              role_names[most - line.parts.begin()]);
}

void add_inside(TextRows& rows, std::span<const PeakLine> inside, const Peak& peak, std::size_t most) {
  for (const PeakLine& part : inside.first(std::min(inside.size(), most))) {
    rows.push_back(
        {"", text("{} {:>9}  {}    {}", &part == inside.data() ? "of which" : "        ", format_bytes(part.bytes),
                  part.origin.library ? frame_in_words(*part.origin.library) : "that line itself",
                  what_it_is(part, peak))});
  }
}

TextRows lines_and_advice(const Peak& peak, Detail detail, bool is_pytorch) {
  TextRows rows;
  constexpr std::int64_t too_small_to_matter = 1 << 20;
  const bool is_brief = detail == Detail::few_lines;
  if (detail == Detail::total || (is_brief && peak.bytes < too_small_to_matter)) return rows;
  const std::size_t most = is_brief ? 3 : 5;
  const std::int64_t least = peak.bytes / (is_brief ? 10 : 100);
  for (const PeakLine& line : std::span(peak.lines).first(std::min(peak.lines.size(), most))) {
    if (line.bytes < least) break;
    rows.push_back({format_bytes(line.bytes), text("{}    {}", place_of(line.origin), what_it_is(line, peak))});
    add_inside(rows, line.inside, peak, is_brief ? 1 : most);
  }
  for (const PeakAdvice& advice : peak.advice) rows.push_back({"try", advice_in_words(advice, is_pytorch)});
  return rows;
}

}  // namespace

std::string place_of(const Origin& origin) {
  return origin.frames.empty() ? origin.instead : frame_in_words(origin.frames[0]);
}

std::string advice_in_words(const PeakAdvice& advice, bool is_pytorch) {
  const std::string line = advice.line ? short_name(*advice.line) : "that line";
  const std::string gain = "which would save " + format_bytes(advice.bytes);
  switch (advice.kind) {
    case PeakAdvice::Kind::no_grad:
      return text("{} around {}, {}{}", is_pytorch ? "torch.no_grad()" : "NoGrad", line, gain,
                  advice.needs_care
                      ? ", unless a backward was to follow. The model is in eval(), and still saves tensors for one"
                      : ". It saves tensors for a backward that has never come");
    case PeakAdvice::Kind::del:
      return text("{} the result of {} before the next step, {}, unless that step reads it",
                  is_pytorch ? "del on" : "dropping", line, gain);
    case PeakAdvice::Kind::checkpoint:
      return text("checkpointing {}{}, {} and cost a second forward pass{}",
                  advice.modules == "*" ? "the layers of the model at " + line : advice.modules,
                  advice.count > 1 ? text(" in runs of {}", advice.count) : "", gain,
                  advice.needs_care ? ". That updates BatchNorm's running statistics twice" : "");
    case PeakAdvice::Kind::batch: break;
  }
  return text("splitting or capping the batch that {} is given, {}. It is {:.3g} times the usual size", line, gain,
              static_cast<double>(advice.count) / 100);
}

std::string headline_of(const Shortage& shortage, Blame blame, GrowthVerdict verdict, const std::string& growth) {
  const std::string what = text("out of memory{}{}{}. ", where_and_when(shortage.alive),
                                shortage.asked > 0 ? ", asking for " + format_bytes(shortage.asked) : "",
                                shortage.was_survived ? ", but it went on" : "");
  const bool grows = verdict == GrowthVerdict::grows || verdict == GrowthVerdict::ramps;
  if (blame == Blame::leak) {
    return what + (grows ? text("A leak is to blame: it {}.", growth)
                         : text("A leak may be to blame: earlier steps have left {}.", format_bytes(shortage.piled)));
  }
  const char* cause = blame == Blame::cache  ? "The allocator's cache is to blame: enough was unused, but in pieces."
                      : blame == Blame::step ? "The step itself needs too much."
                      : shortage.asked > 0
                          ? "More tensors than this have fitted before, so something else has taken the memory."
                          : "What was refused was no tensor.";
  return what + cause +
         (grows                            ? text(" Also, it {}.", growth)
          : verdict == GrowthVerdict::flat ? " Nothing leaks."
                                           : "");
}

TextRows rows_of_highest(const Peaks& peaks, Detail detail) {
  if (!peaks.unmeasured.empty()) return {{"peak", "not measured: " + peaks.unmeasured}};
  if (!peaks.highest || (peaks.shortage && peaks.highest->bytes - peaks.shortage->alive.bytes <= peaks.shortage->asked))
    return {};
  const Peak& peak = *peaks.highest;
  TextRows rows = lines_and_advice(peak, detail, peaks.is_pytorch);
  rows.insert(rows.begin(),
              {"peak", text("{}{}{}{}{}", format_bytes(peak.bytes), where_and_when(peak),
                            peaks.process.empty() ? "" : " of " + peaks.process, sum_of(peak.parts),
                            peaks.reserved ? text("; {} reserved at most", format_bytes(*peaks.reserved)) : "")});
  return rows;
}

TextRows rows_of_shortage(const Peaks& peaks) {
  if (!peaks.shortage) return {};
  const Shortage& shortage = *peaks.shortage;
  TextRows rows;
  if (!peaks.process.empty()) rows.push_back({"process", peaks.process});
  if (shortage.asked > 0) rows.push_back({"asked at", place_of(shortage.origin)});
  rows.push_back({"alive", format_bytes(shortage.alive.bytes) + sum_of(shortage.alive.parts)});
  std::ranges::move(lines_and_advice(shortage.alive, Detail::many_lines, peaks.is_pytorch), std::back_inserter(rows));
  const bool is_on_host = shortage.alive.device == "cpu";
  if (shortage.cached > 0 && (shortage.is_fragmented || !is_on_host))
    rows.push_back({"cached", format_bytes(shortage.cached) + " more was reserved, and not in use"});
  if (shortage.is_fragmented && peaks.is_pytorch) {
    rows.push_back(
        {"try",
         is_on_host
             ? "starting the job with MALLOC_MMAP_THRESHOLD_=131072, which gives large blocks back at once"
             : "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True, which lets the allocator join its free pieces"});
  }
  return rows;
}

}  // namespace tally::detail
