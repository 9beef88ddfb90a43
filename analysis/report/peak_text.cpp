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
  if (detail == Detail::total) return rows;
  const bool is_brief = detail == Detail::few_lines;
  const std::size_t most = is_brief ? 3 : 5;
  const std::int64_t least = peak.bytes / (is_brief ? 10 : 100);
  for (const PeakLine& line : std::span(peak.lines).first(std::min(peak.lines.size(), most))) {
    if (line.bytes < least) break;
    rows.push_back({format_bytes(line.bytes), text("{}    {}", place_of(line.origin), what_it_is(line, peak))});
    if (!is_brief) add_inside(rows, line.inside, peak, most);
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
  const std::string gain = text("which would take {} off this", format_bytes(advice.bytes));
  switch (advice.kind) {
    case PeakAdvice::Kind::no_grad:
      return text("{} around {}, {}. It saves tensors for a backward that has never come",
                  is_pytorch ? "torch.no_grad()" : "NoGrad", line, gain);
    case PeakAdvice::Kind::del:
      return text("{} the result of {} before the next step, {}, unless that step reads it",
                  is_pytorch ? "del on" : "dropping", line, gain);
    case PeakAdvice::Kind::checkpoint:
      return text("checkpointing {}{}, {}, at the cost of a second forward pass",
                  advice.modules == "*" ? "the model's layers" : advice.modules,
                  advice.count > 1 ? text(" in runs of {}", advice.count) : "", gain);
    case PeakAdvice::Kind::batch: break;
  }
  return text("splitting or capping the batch at {}, {}. It is {:.3g} times the usual size", line, gain,
              static_cast<double>(advice.count) / 100);
}

std::string headline_of(const Shortage& shortage, bool is_leak_to_blame, GrowthVerdict verdict,
                        const std::string& growth) {
  const std::string what = text("out of memory{}{}{}. ", where_and_when(shortage.alive),
                                shortage.asked > 0 ? ", asking for " + format_bytes(shortage.asked) : "",
                                shortage.was_survived ? ", but it went on" : "");
  const bool grows = verdict == GrowthVerdict::grows || verdict == GrowthVerdict::ramps;
  if (is_leak_to_blame) {
    return what + (grows ? text("A leak is to blame: it {}.", growth)
                         : text("A leak may be to blame: earlier steps have left {}.", format_bytes(shortage.piled)));
  }
  const char* cause = shortage.is_fragmented ? "The allocator's cache is to blame: enough was unused, but in pieces."
                      : shortage.asked > 0   ? "The step itself needs too much."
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
  if (shortage.cached > 0)
    rows.push_back({"cached", format_bytes(shortage.cached) + " more was reserved, and not in use"});
  if (shortage.is_fragmented && peaks.is_pytorch)
    rows.push_back(
        {"try", "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True, which lets the allocator join its free pieces"});
  return rows;
}

}  // namespace tally::detail
